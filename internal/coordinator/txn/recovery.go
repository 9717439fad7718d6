package txn

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// retiredAtOnce is how many ids of a shard are retired together, so that they share syncs.
const retiredAtOnce = 256

// Retire applies State.Retire to the ids of a shard that this broker leads. A leader retires each
// id once per recovery, so a second call resumes where an interrupted one stopped.
func (c *Coordinator) Retire(ctx context.Context, index int32, recovery int) error {
	l, states, err := c.list(ctx, index)
	if err != nil {
		return err
	}
	var retiring errgroup.Group
	retiring.SetLimit(retiredAtOnce)
	for id := range states {
		if last, _ := l.retired.Load(id); last != recovery {
			retiring.Go(func() error {
				_, err := l.do(ctx, id, state.State.Retire)
				if err == nil {
					l.retired.Store(id, recovery)
				}
				return err
			})
		}
	}
	return retiring.Wait()
}

// PendingMarker identifies a producer's unfinished transaction in the partition with a given Raft
// group.
type PendingMarker struct {
	Producer int64  `json:"producer"`
	Group    uint64 `json:"group"`
}

// PendingMarkers returns, for each shard that this broker leads, the markers that it will write.
func (c *Coordinator) PendingMarkers(ctx context.Context) map[int32][]PendingMarker {
	pending := map[int32][]PendingMarker{}
	for index := range c.shards.Len() {
		l, states, err := c.list(ctx, index)
		if err != nil || l.Confirm(ctx) != nil {
			continue
		}
		all := []PendingMarker{}
		for _, s := range states {
			for _, p := range s.Open {
				all = append(all, PendingMarker{s.Writer().ID, p.Group})
			}
			for _, p := range s.Ending {
				all = append(all, PendingMarker{s.Marked.ID, p.Group})
			}
		}
		pending[index] = all
	}
	return pending
}
