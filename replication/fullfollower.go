package replication

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// This file holds what a leader does when its followers' disks, or its own, are full.

const (
	fullFollowerInterval = time.Second
	// blockedTime is how long an entry that may free space waits behind entries that the followers have no
	// room for. The leader then steps down, and abstains from elections for as long.
	blockedTime = 3 * time.Second
)

// blockedState tracks how long a leader has been blocked. See isBlocked.
type blockedState struct {
	steppedDownAt instant

	// These belong to the reviewFullFollowers job.
	term, commit uint64
	since        time.Time
}

var errFollowerFull = errors.New("its disk is full")

func hasRecords(e log.Entry) bool { return e.Count > 0 }

// withholdsFrom reports whether entries are kept from a full follower, to save the room that it has left.
// They are sent if commits depend on that follower, but new records are then refused.
func (t *leaderTerm) withholdsFrom(node int32, entries []log.Entry) bool {
	claims := t.r.host.claims
	return claims.anyFull.Load() && claims.isFull(node) && t.hasQuorumWithSpace() && slices.ContainsFunc(entries, hasRecords)
}

// entriesFor cuts a full follower's batch short before the first record. The entries before it may make
// the follower truncate a stale tail, which it could otherwise never drop.
func (t *leaderTerm) entriesFor(node int32, entries []log.Entry) []log.Entry {
	if claims := t.r.host.claims; claims.anyFull.Load() && claims.isFull(node) {
		if first := slices.IndexFunc(entries, hasRecords); first > 0 {
			return entries[:first]
		}
	}
	return entries
}

func (t *leaderTerm) reviewFullFollowers() {
	for _, f := range t.followers() {
		if t.r.host.claims.isFull(f.node) {
			t.sendLogStart(f)
		}
	}
	if t.isBlocked() {
		t.r.logger.Warn("giving up leadership, since the other replicas have no room for its uncommitted entries")
		t.r.blocked.steppedDownAt.mark()
		t.r.raft.enterTerm(t.term + 1)
	}
}

// sendLogStart lets a full follower drop the segments that the leader has dropped, since it lacks the
// entries that would tell it to. That is safe: those entries are committed, so it cannot lead without
// them. The next review repeats whatever fails.
func (t *leaderTerm) sendLogStart(f *follower) {
	r := t.r
	if r.cfg.Storage != RecordLog || t.isInSync(f.node) && f.calls.Load() == 0 {
		return
	}
	// A follower drops only what it has applied, and the commit index usually comes with the entries that
	// it refuses. So first send that in an empty append.
	s, err := r.host.peers.askStatus(t.ctx, f.node, r.cfg.ID)
	commit := f.commitToSend(s.Index, r.raft.commitIndex())
	if err == nil && s.LogTerm != 0 && s.LogTerm == r.store.end().termAt(s.Index) && t.ctx.Err() == nil {
		env := envelope{Group: r.cfg.ID, Term: t.term, Index: s.Index, LogTerm: s.LogTerm, Commit: commit}
		_, _ = r.host.peers.ask(t.ctx, f.node, mesh.Data, callAppend, pack(nil, &env))
	}
	head := envelope{Group: r.cfg.ID, Term: t.term, Index: r.store.Bounds().FirstIndex}
	_, _ = r.host.peers.ask(t.ctx, f.node, mesh.Control, callDropHead, pack(nil, &head))
}

// isBlocked reports whether, for blockedTime, the last entry has been one that may free space and has
// waited behind entries that no majority has room for. Only a leader without those entries can then commit
// such a command.
func (t *leaderTerm) isBlocked() bool {
	r, h, state := t.r, t.r.host, &t.r.blocked
	commit, end := r.committedIndex(), r.store.end().index
	blocked := commit+1 < end && r.hasQuorum(h.Alive) &&
		!r.hasQuorum(func(node int32) bool { return node == h.cfg.ID || h.Alive(node) && !h.claims.isFull(node) })
	if blocked {
		var v log.View
		defer v.Release()
		blocked = r.store.ReadIndex(&v, end, end+1, 1) == nil && len(v.Entries) == 1 && r.mayUseReserve(v.Entries[0])
	}
	if !blocked || state.term != t.term || state.commit != commit {
		state.term, state.commit, state.since = t.term, commit, time.Now()
	}
	return time.Since(state.since) >= blockedTime
}

// abstains is true while a leader that was blocked leaves elections to replicas with shorter logs.
func (r *replica) abstains() bool { return r.blocked.steppedDownAt.within(blockedTime) }

// hasQuorumWithSpace reports whether a majority is in sync and has room for records. Early in a term no
// follower is known to be in sync, so being alive is enough.
func (t *leaderTerm) hasQuorumWithSpace() bool {
	h, early := t.r.host, time.Since(t.began) < time.Second
	return t.r.hasQuorum(func(node int32) bool {
		return (t.isInSync(node) || early && h.Alive(node)) && !h.claims.isFull(node)
	})
}

// admit returns an error if the group has no room for a proposal.
func (t *leaderTerm) admit(e log.Entry) error {
	switch h := t.r.host; {
	case e.Count > 0:
		return t.admitRecords()
	case t.r.cfg.Storage == StateLog && h.space.exhausted.Load():
		return fmt.Errorf("%w: the disk of broker %d is full", ErrStorage, h.cfg.ID)
	}
	return nil
}

// admitRecords returns an error if the group has no room for entries that take offsets.
func (t *leaderTerm) admitRecords() error {
	switch h := t.r.host; {
	case h.space.full.Load():
		return fmt.Errorf("%w: the disk of broker %d is full", ErrStorage, h.cfg.ID)
	case h.claims.anyFull.Load() && slices.ContainsFunc(t.r.configuration().voters, h.claims.isFull) && !t.hasQuorumWithSpace():
		return fmt.Errorf("%w: too many of the replicas' disks are full", ErrStorage)
	}
	return nil
}
