package replication

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
)

const (
	// maxLag is how long a follower may trail the log's end and stay in sync.
	maxLag = 10 * time.Second
	// copyGrace is how long the entries after a copy are kept for its receiver.
	copyGrace = time.Minute
)

// tenure is one term of Raft leadership.
type tenure struct {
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

	lead        atomic.Pointer[LeaderSession] // nil between LeaderSessions
	handingOver atomic.Bool
	outrankedBy atomic.Uint64 // a later term that a follower has entered
	enlisted    atomic.Pointer[[]*follower]
	copied      notify.Broadcast // fires when a follower holds more
	excusing    sync.Mutex       // held while a damaged follower's leave or the next roster is decided

	starting, nudging, balancing, relieving, abdicating chore
}

// stateChanged runs on Raft's main goroutine, except for a shutdown.
func (r *replica) stateChanged(state raft.RaftState) {
	var next *tenure
	if state == raft.Leader {
		next = &tenure{r: r, term: r.raft.CurrentTerm(), began: time.Now()}
		next.lossy = r.election.lossyTerm.Load() == next.term || r.ballot.unclean() && r.election.uncleanTerm.Load() != next.term
		next.unclean = next.lossy || r.election.uncleanTerm.Load() == next.term
		next.ctx, next.cancel = context.WithCancel(r.ctx)
		next.enlisted.Store(new([]*follower))
		next.enlist(r.roster(), nil)
		r.logger.Debug("elected", "term", next.term)
	}
	if last := r.tenure.Swap(next); last != nil {
		last.cancel()
		last.endLead()
	}
	r.poke()
}

// opening returns the entry that must begin the term, if there is one.
func (t *tenure) opening(offset int64) []log.Entry {
	switch cfg := t.r.cfg; {
	case t.lossy && cfg.Gap != nil:
		return []log.Entry{t.r.gapAt(offset, t.term)}
	case t.unclean && cfg.AfterRestore != nil && t.r.host.FeatureLevel() >= formats.Level2:
		return []log.Entry{{Kind: KindProposal, Time: -1, Data: cfg.AfterRestore, Sum: log.Checksum(cfg.AfterRestore)}}
	}
	return nil
}

// startLead begins a LeaderSession, which serves once its barrier has been applied.
func (t *tenure) startLead() {
	l := newLead(t)
	if !t.lead.CompareAndSwap(nil, l) {
		return
	}
	if t.ctx.Err() != nil || t.handingOver.Load() {
		l.end()
	}
	_ = l.enqueue(l.barrier) // fails only if the LeaderSession has ended
}

func (t *tenure) endLead() {
	if l := t.lead.Load(); l != nil {
		l.end()
	}
}

// nudge makes Raft call its followers, which only a new entry does.
func (t *tenure) nudge() {
	if l := t.lead.Load(); l != nil {
		_ = l.enqueue(l.newFiller()) // a next LeaderSession's barrier does as well
	}
}

// fit reports whether this leader can get entries committed.
func (t *tenure) fit() bool {
	return t.outrankedBy.Load() == 0 && t.r.hasQuorum(t.r.host.mesh.Mutual) && t.r.diskWorks()
}

// enlist makes the followers those of c, which replaces former in this tenure or,
// if that is nil, begins it. It runs on Raft's main goroutine.
func (t *tenure) enlist(c, former *roster) {
	var followers []*follower
	for _, node := range without(c.holders(), t.r.host.cfg.ID) {
		f := t.follower(node)
		if f == nil {
			f = &follower{node: node, retry: make(chan struct{}, 1), backlogEnd: t.r.store.end().index}
			f.ctx, f.dismiss = context.WithCancel(t.ctx)
			if former != nil {
				f.address = addressAfter(former, node)
			}
		}
		followers = append(followers, f)
	}
	for _, f := range *t.enlisted.Swap(&followers) {
		if !c.holds(f.node) {
			f.dismiss()
		}
	}
}

func (t *tenure) followers() []*follower { return *t.enlisted.Load() }

// follower returns nil for the leader, and for a broker outside the roster.
func (t *tenure) follower(node int32) *follower {
	for _, f := range t.followers() {
		if f.node == node {
			return f
		}
	}
	return nil
}

// copies counts the voters that hold a committed entry.
func (t *tenure) copies(index uint64) int {
	c, count := t.r.roster(), 1
	for _, f := range t.followers() {
		if f.match.Load() >= index && c.votes(f.node) {
			count++
		}
	}
	return count
}

func (t *tenure) isInSync(node int32) bool {
	if node == t.r.host.cfg.ID {
		return true
	}
	f := t.follower(node)
	if f == nil {
		return false
	}
	if run := f.excused.Load(); run != 0 && run == f.run.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.joined.IsZero() && (f.trailing.IsZero() || time.Since(f.trailing) < maxLag) && t.r.host.Alive(node)
}

func (t *tenure) inSync() []int32 {
	return slices.DeleteFunc(slices.Clone(t.r.roster().voters), func(node int32) bool { return !t.isInSync(node) })
}

// needed returns the first index that a follower in good standing still needs.
// Dropping or rewriting it would cost that follower a copy of the whole log.
func (t *tenure) needed() uint64 {
	first := uint64(math.MaxUint64)
	for _, f := range t.followers() {
		inSync := t.isInSync(f.node)
		f.mu.Lock()
		if inSync || time.Now().Before(f.keepUntil) && t.r.host.Alive(f.node) {
			first = min(first, max(f.match.Load()+1, f.keepFrom))
		}
		f.mu.Unlock()
	}
	return first
}
