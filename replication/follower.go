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
	address raftAddress // Raft's for it, if this tenure added it
	// ctx ends with the tenure, or before the entry that removes it can be sent.
	ctx    context.Context
	cancel context.CancelFunc

	retry         chan struct{} // ends the pause after a failed call
	calls         atomic.Int32  // Raft's calls to it that are under way
	match         atomic.Uint64 // it holds the log through here
	maxMatch      atomic.Uint64 // the most that it ever acknowledged, which Raft never forgets
	commit        atomic.Uint64 // it knows that this much is committed
	incarnation   atomic.Uint64 // the start of its replica that last answered
	setAside      atomic.Uint64 // the start of its replica that was given leave
	sendingCommit atomic.Bool   // a call that tells it of a commit is under way

	leaseEpoch atomic.Uint64 // the link's epoch when the last append that it took was sent

	snapshotBytes atomic.Int64 // of the last copy sent to it

	mu           sync.Mutex
	inSyncSince  time.Time // when it came into sync; zero until then
	laggingSince time.Time // since when it has lacked goal; zero if it does not
	target       uint64
	backlogEnd   uint64 // entries up to here were written while it was away
	retainFrom   uint64 // a copy needs the log from here, until keepUntil
	retainUntil  time.Time
}

// chase sets the log's present end as the follower's goal, unless it has one.
func (f *follower) setTarget(end uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.laggingSince.IsZero() {
		f.laggingSince, f.target = time.Now(), end
	}
}

// advance records an acknowledgement, and reports whether it puts the follower
// in sync: it has reached its goal within maxLag.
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

// lost forgets where the follower stands. end is the log's last index.
func (f *follower) reset(end uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inSyncSince, f.laggingSince, f.backlogEnd = time.Time{}, time.Time{}, end
	f.match.Store(0)
	f.commit.Store(0)
}

func (f *follower) retain(from uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retainFrom, f.retainUntil = from, time.Now().Add(snapshotIdleTimeout)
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
