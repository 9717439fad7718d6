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
	// copyGrace is how long the entries after a copy are kept for its receiver.
	snapshotIdleTimeout = time.Minute
)

// tenure is one term of Raft leadership.
type leaderTerm struct {
	r     *replica
	term  uint64
	began time.Time
	// lossy says that the log may lack records that were committed.
	lossy bool
	// unclean says that its election needed unclean replicas.
	unclean bool
	// ctx ends before Raft does anything as a follower. So what was read from
	// the log before a check of ctx is this term's.
	ctx    context.Context
	cancel context.CancelFunc

	session      atomic.Pointer[LeaderSession] // nil between LeaderSessions
	transferring atomic.Bool
	supersededBy atomic.Uint64 // a later term that a follower has entered
	followerList atomic.Pointer[[]*follower]
	replicated   notify.Broadcast // fires when a follower holds more
	quorumChange iolock.Mutex     // held while a damaged follower's leave or the next roster is decided

	starting, appendingNoOp, balancing, reviewingFull, steppingDown job
}

// stateChanged runs on Raft's main goroutine, except for a shutdown.
func (r *replica) leadershipChanged(leads bool, term uint64) {
	var next *leaderTerm
	if leads {
		next = &leaderTerm{r: r, term: term, began: time.Now()}
		next.lossy = r.election.lossyTerm.Load() == next.term || r.hardState.unclean() && r.election.uncleanTerm.Load() != next.term
		next.unclean = next.lossy || r.election.uncleanTerm.Load() == next.term
		next.ctx, next.cancel = context.WithCancel(r.ctx)
		next.followerList.Store(new([]*follower))
		next.updateFollowers(r.configuration(), nil)
		r.logger.Debug("elected", "term", next.term)
	}
	if last := r.leaderTerm.Swap(next); last != nil {
		last.cancel()
		last.endSession()
	}
	r.requestReview()
}

// opening returns the entry that must begin the term, if there is one.
func (t *leaderTerm) openingEntries(offset int64) []log.Entry {
	switch cfg := t.r.cfg; {
	case t.lossy && cfg.Gap != nil:
		return []log.Entry{t.r.gapAt(offset, t.term)}
	case t.unclean && cfg.AfterRestore != nil && t.r.host.FeatureLevel() >= formats.Level2:
		return []log.Entry{{Kind: KindProposal, Time: -1, Data: cfg.AfterRestore, Sum: log.Checksum(cfg.AfterRestore)}}
	}
	return nil
}

// startLead begins a LeaderSession, which serves once its barrier has been applied.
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

// nudge makes Raft call its followers, which only a new entry does.
func (t *leaderTerm) appendNoOp() {
	if l := t.session.Load(); l != nil {
		_ = l.enqueue(l.newNoOp()) // a next LeaderSession's barrier does as well
	}
}

// fit reports whether this leader can get entries committed.
func (t *leaderTerm) canCommit() bool {
	return t.supersededBy.Load() == 0 && t.r.hasQuorum(t.r.host.mesh.Mutual) && t.r.diskWorks()
}

// enlist makes the followers those of c, which replaces former in this tenure or,
// if that is nil, begins it. It runs on Raft's main goroutine.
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

// follower returns nil for the leader, and for a broker outside the roster.
func (t *leaderTerm) follower(node int32) *follower {
	for _, f := range t.followers() {
		if f.node == node {
			return f
		}
	}
	return nil
}

// copies counts the voters that hold a committed entry.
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

// needed returns the first index that a follower in good standing still needs.
// Dropping or rewriting it would cost that follower a copy of the whole log.
func (t *leaderTerm) firstIndexNeeded() uint64 {
	first := uint64(math.MaxUint64)
	for _, f := range t.followers() {
		inSync := t.isInSync(f.node)
		f.mu.Lock()
		if inSync || time.Now().Before(f.retainUntil) && t.r.host.Alive(f.node) {
			first = min(first, max(f.match.Load()+1, f.retainFrom))
		}
		f.mu.Unlock()
	}
	return first
}
