package replication

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
)

const (
	// maxLag is how long a follower may trail the log's end and stay in sync.
	maxLag = 10 * time.Second
	// snapshotIdleTimeout is how long both sides keep what they hold for a snapshot that makes no
	// progress.
	snapshotIdleTimeout = time.Minute
)

// leaderTerm is the leader's state for one Raft term.
type leaderTerm struct {
	r     *replica
	term  uint64
	began time.Time
	// lossy says that the log may lack records that were committed.
	lossy bool
	// unclean says that the term was won in an unclean election.
	unclean bool
	// ctx ends before Raft does anything as a follower. So if ctx is still live after a read of the log,
	// the entries read were not replaced by another leader's.
	ctx    context.Context
	cancel context.CancelFunc

	session      atomic.Pointer[LeaderSession] // nil between LeaderSessions
	transferring atomic.Bool
	supersededBy atomic.Uint64 // a later term that a follower has entered
	followerList atomic.Pointer[[]*follower]
	replicated   notify.Broadcast // fires when a follower acknowledges entries
	quorumChange iolock.Mutex     // held while deciding on a damaged follower's request or on the next configuration

	starting, appendingNoOp, balancing, reviewingFull, steppingDown job
}

// leadershipChanged is called for each change of Raft's state. It runs on Raft's main goroutine, except at
// a shutdown.
func (r *replica) leadershipChanged(leads bool, term uint64) {
	var next *leaderTerm
	if leads {
		next = &leaderTerm{r: r, term: term, began: time.Now()}
		next.lossy = r.election.lossyTerm.Load() == next.term || r.hardState.unclean() && r.election.uncleanTerm.Load() != next.term
		next.unclean = next.lossy || r.election.uncleanTerm.Load() == next.term
		next.ctx, next.cancel = context.WithCancel(r.ctx)
		next.followerList.Store(new([]*follower))
		next.updateFollowers(r.configuration(), nil)
		r.logger.Debug("elected", "term", next.term, "voters", len(r.configuration().voters))
	}
	if last := r.leaderTerm.Swap(next); last != nil {
		last.cancel()
		last.endSession()
	}
	r.requestReview()
}

// openingEntries returns the entry that must begin the term, if there is one.
func (t *leaderTerm) openingEntries(offset int64) []log.Entry {
	switch cfg := t.r.cfg; {
	case t.lossy && cfg.Gap != nil:
		return []log.Entry{t.r.gapAt(offset, t.term)}
	case t.unclean && cfg.AfterRestore != nil && t.r.host.FeatureLevel() >= formats.Level2:
		return []log.Entry{{Kind: KindProposal, Time: -1, Data: cfg.AfterRestore, Sum: log.Checksum(cfg.AfterRestore)}}
	}
	return nil
}

// startSession begins a LeaderSession, which serves once its barrier has been applied.
func (t *leaderTerm) startSession() {
	l := newSession(t)
	if !t.session.CompareAndSwap(nil, l) {
		return
	}
	if t.ctx.Err() != nil || t.transferring.Load() {
		l.end()
	}
	_ = l.enqueue(l.barrier) // fails only if the LeaderSession has ended
}

func (t *leaderTerm) endSession() {
	if l := t.session.Load(); l != nil {
		l.end()
	}
}

// appendNoOp makes Raft call its followers, which without timers only a new entry does.
func (t *leaderTerm) appendNoOp() {
	if l := t.session.Load(); l != nil {
		_ = l.enqueue(l.newNoOp()) // if the session has ended, the next one's barrier has the same effect
	}
}

// canCommit reports whether this leader has a working disk, reaches a quorum and knows of no later term.
func (t *leaderTerm) canCommit() bool {
	return t.supersededBy.Load() == 0 && t.r.hasQuorum(t.r.host.mesh.Mutual) && t.r.diskWorks()
}

// updateFollowers makes the followers match c. former is the configuration that c replaces, or nil at the
// start of the term. It runs on Raft's main goroutine.
func (t *leaderTerm) updateFollowers(c, former *configuration) {
	var followers []*follower
	for _, node := range without(c.members(), t.r.host.cfg.ID) {
		f := t.follower(node)
		if f == nil {
			f = &follower{node: node, retry: make(chan struct{}, 1), backlogEnd: t.r.store.end().index}
			f.ctx, f.cancel = context.WithCancel(t.ctx)
			if former != nil {
				f.address = addressAfter(former, node)
			}
		}
		followers = append(followers, f)
	}
	for _, f := range *t.followerList.Swap(&followers) {
		if !c.isMember(f.node) {
			f.cancel()
		}
	}
}

func (t *leaderTerm) followers() []*follower { return *t.followerList.Load() }

// follower returns nil for the leader, and for a broker outside the configuration.
func (t *leaderTerm) follower(node int32) *follower {
	for _, f := range t.followers() {
		if f.node == node {
			return f
		}
	}
	return nil
}

// replicaCount counts the voters that hold a committed entry, the leader included.
func (t *leaderTerm) replicaCount(index uint64) int {
	c, count := t.r.configuration(), 1
	for _, f := range t.followers() {
		if f.match.Load() >= index && c.isVoter(f.node) {
			count++
		}
	}
	return count
}

func (t *leaderTerm) isInSync(node int32) bool {
	if node == t.r.host.cfg.ID {
		return true
	}
	f := t.follower(node)
	if f == nil {
		return false
	}
	if run := f.setAside.Load(); run != 0 && run == f.incarnation.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.inSyncSince.IsZero() && (f.laggingSince.IsZero() || time.Since(f.laggingSince) < maxLag) && t.r.host.Alive(node)
}

func (t *leaderTerm) inSync() []int32 {
	return slices.DeleteFunc(slices.Clone(t.r.configuration().voters), func(node int32) bool { return !t.isInSync(node) })
}

// firstIndexNeeded returns the first index still needed by a follower that is in sync or receiving a
// snapshot. Dropping or rewriting it would force a new snapshot of the whole log.
func (t *leaderTerm) firstIndexNeeded() uint64 {
	first := uint64(math.MaxUint64)
	for _, f := range t.followers() {
		if t.isInSync(f.node) || f.retainedAt.within(snapshotIdleTimeout) && t.r.host.Alive(f.node) {
			first = min(first, max(f.match.Load()+1, f.retainFrom.Load()))
		}
	}
	return first
}
