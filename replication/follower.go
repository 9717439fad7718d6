package replication

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// follower is what the leader knows of another voter, or of a learner.
type follower struct {
	node    int32
	address raftAddress // Raft's address for it, if it was added in this term
	// ctx ends with the term, or when the follower is removed, before that entry can be sent.
	ctx    context.Context
	cancel context.CancelFunc

	retry         chan struct{} // ends the pause after a failed call
	calls         atomic.Int32  // Raft's calls to it that are in flight
	match         atomic.Uint64 // the last index that it is known to hold
	maxMatch      atomic.Uint64 // the highest match in this term; see commitToSend
	commit        atomic.Uint64 // the commit index that it knows
	incarnation   atomic.Uint64 // of its replica that last answered
	setAside      atomic.Uint64 // the incarnation that was allowed to set itself aside
	sendingCommit atomic.Bool   // a sendCommit is in flight
	hasReaders    atomic.Bool   // see LeaderSession.AddReaders

	leaseEpoch atomic.Uint64 // the mesh's epoch when the last append that it accepted was sent

	snapshotBytes atomic.Int64  // sent so far, of the last snapshot
	retainFrom    atomic.Uint64 // a snapshot needs the log from here on, for snapshotIdleTimeout after retainedAt
	retainedAt    instant

	mu           sync.Mutex
	inSyncSince  time.Time // zero while it is out of sync
	laggingSince time.Time // since when it has lacked target; zero if it has reached it
	target       uint64
	backlogEnd   uint64 // entries up to here were written while it was away
}

// setTarget makes end the index that the follower must reach to count as in sync, unless it is still
// working toward an earlier one.
func (f *follower) setTarget(end uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.laggingSince.IsZero() {
		f.laggingSince, f.target = time.Now(), end
	}
}

// advance records an acknowledgement. It reports whether the follower has just come into sync, by reaching
// its target within maxLag.
func (f *follower) advance(match uint64) (joins bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.match.Store(match)
	f.maxMatch.Store(max(f.maxMatch.Load(), match))
	if f.laggingSince.IsZero() || match < f.target {
		return false
	}
	if time.Since(f.laggingSince) >= maxLag {
		f.inSyncSince = time.Time{}
	} else if joins = f.inSyncSince.IsZero(); joins {
		f.inSyncSince = time.Now()
	}
	f.laggingSince = time.Time{}
	return joins
}

// reset forgets the follower's progress, and puts it out of sync. end is the log's last index.
func (f *follower) reset(end uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inSyncSince, f.laggingSince, f.backlogEnd = time.Time{}, time.Time{}, end
	f.match.Store(0)
	f.commit.Store(0)
}

// retain keeps the log from an index on for a snapshot, until snapshotIdleTimeout has passed.
func (f *follower) retain(from uint64) {
	f.retainFrom.Store(from)
	f.retainedAt.mark()
}

func (f *follower) inBacklog(index uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return index <= f.backlogEnd
}

func (f *follower) inSyncBefore(t time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.inSyncSince.IsZero() && f.inSyncSince.Before(t)
}
