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
	// A dead-letter partition keeps a dedup cursor for each queue that writes to it, under a
	// source id. Those ids start at firstSource, which is above every real Raft group.
	firstSource replication.GroupID = 1 << 63
	// Whenever a partition gets a new cursor, cursorChecks of its cursors are checked for deleted
	// queues. Even if every queue is short-lived, that keeps the obsolete cursors to about a
	// quarter of the total.
	cursorChecks       = 4
	cursorCheckTimeout = time.Second
)

// sender identifies the stored queue state that a dead letter comes from.
type sender struct {
	Group         []byte `json:"group"`
	Raft          uint64 `json:"raft"`
	CreationIndex uint64 `json:"born"` // each state numbers its dead letters from 1
}

// source returns the id of the dedup cursor. All states of one group in one partition share it.
func (s sender) source() replication.GroupID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d/%s", s.Raft, s.Group))
	return replication.GroupID(binary.BigEndian.Uint64(sum[:])) | firstSource
}

// gone reports whether a sender's state has been deleted. A deleted state never returns.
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
		// Keep the cursor if a new state of the same group has published since we read it.
		if feed, present, err := target.OpenFeed(ctx, source); err == nil && bytes.Equal(present, cursor) {
			_ = feed.Forget(ctx)
		}
	}
}
