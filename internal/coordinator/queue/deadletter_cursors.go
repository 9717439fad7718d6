package queue

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

const (
	// firstSource is above every real Raft group.
	firstSource replication.GroupID = 1 << 63
	// Each new cursor has cursorChecks of its partition's cursors checked. So even
	// if every new one is soon useless, those come to about a quarter of them all.
	cursorChecks       = 4
	cursorCheckTimeout = time.Second
)

// sender names the state that owes dead letters.
type sender struct {
	Group         []byte `json:"group"`
	Raft          uint64 `json:"raft"`
	CreationIndex uint64 `json:"born"` // numbers start anew with each state
}

// source is the same for all states of one group in one partition.
func (s sender) source() replication.GroupID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d/%s", s.Raft, s.Group))
	return replication.GroupID(binary.BigEndian.Uint64(sum[:])) | firstSource
}

// gone reports whether a state has been deleted, which is for ever.
func (m *Manager) gone(ctx context.Context, s sender) (bool, error) {
	return goneRPC.CallLeader(ctx, m.Host, m.shardOf(string(s.Group)), s)
}

func (m *Manager) serveGone(ctx context.Context, in sender) (bool, error) {
	l, err := m.shards.Confirm(ctx, m.shards.Index(string(in.Group)))
	if err != nil {
		return false, err
	}
	return l.store.CreationIndex(string(in.Group), in.Raft) != in.CreationIndex, nil
}

// dropCursors checks a few of a dead-letter partition's cursors, and drops those
// of deleted states. What fails is left for a later call.
func (m *Manager) dropCursors(ctx context.Context, target *partition.Partition) {
	ctx, cancel := context.WithTimeout(ctx, cursorCheckTimeout)
	defer cancel()
	sources := target.Sources()
	rand.Shuffle(len(sources), func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
	for _, source := range sources[:min(len(sources), cursorChecks)] {
		var known dedupCursor
		cursor := target.Cursor(source)
		if source < firstSource || store.Decode(cursor, &known) != nil || known.source() != source {
			continue
		}
		if gone, err := m.gone(ctx, known.sender); err != nil || !gone {
			continue
		}
		// A new state of that group may have posted meanwhile.
		if feed, present, err := target.OpenFeed(ctx, source); err == nil && bytes.Equal(present, cursor) {
			_ = feed.Forget(ctx)
		}
	}
}
