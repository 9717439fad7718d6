package replication

import (
	"context"
	"encoding/json"
	"fmt"
)

const progressService = "replication.progress"

// Progress is a leader's report on a move.
type Progress struct {
	// Committed is the committed configuration, with its learners as NonVoters, and the epoch that the
	// group is moving to.
	Committed Placement
	// CompletedEpoch is the epoch of the last placement that was reached.
	CompletedEpoch uint64 `json:"Settled"`
	// Bytes is the size of the leader's log.
	Bytes int64
	// Lacking estimates how many of those bytes each follower still needs. It is 0
	// for those in sync, and only for those.
	Lacking map[int32]int64
}

// Progress asks a group's leader, whether or not this broker holds the group.
func (h *Host) Progress(ctx context.Context, group GroupID) (Progress, error) {
	var p Progress
	leader, ok := h.Leader(group)
	if !ok {
		return p, fmt.Errorf("group %d has no leader: %w", group, ErrBusy)
	}
	reply, err := h.Call(ctx, leader.Node, progressService, pack(nil, group))
	if err == nil {
		err = json.Unmarshal(reply, &p)
	}
	return p, err
}

func (h *Host) serveProgress(_ context.Context, _ int32, request []byte) ([]byte, error) {
	var group GroupID
	if _, err := unpack(request, &group); err != nil {
		return nil, err
	}
	if r := h.groups.replica(group); r != nil {
		if t := r.leaderTerm.Load(); t != nil {
			return json.Marshal(t.progress())
		}
	}
	return nil, ErrNotLeader
}

func (t *leaderTerm) progress() Progress {
	c, bounds := t.r.committedConfiguration.Load(), t.r.store.Bounds()
	p := Progress{
		Committed:      Placement{Epoch: c.Epoch, Voters: c.voters, NonVoters: c.learners},
		CompletedEpoch: c.CompletedEpoch, Bytes: bounds.Bytes, Lacking: map[int32]int64{},
	}
	for _, f := range t.followers() {
		lacking := bounds.Bytes - f.snapshotBytes.Load()
		if match := f.match.Load(); match >= bounds.FirstIndex && match < bounds.NextIndex {
			lacking = int64(float64(bounds.Bytes) * float64(bounds.NextIndex-1-match) / float64(bounds.NextIndex-bounds.FirstIndex))
		}
		if p.Lacking[f.node] = max(lacking, 1); t.isInSync(f.node) {
			p.Lacking[f.node] = 0
		}
	}
	return p
}
