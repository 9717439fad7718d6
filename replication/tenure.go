package replication

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/raftwood/raftwood/internal/notify"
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
	// ctx ends before Raft does anything as a follower. So what was read from
	// the log before a check of ctx is this term's.
	ctx    context.Context
	cancel context.CancelFunc

	lead        atomic.Pointer[Lead] // nil between Leads
	handingOver atomic.Bool
	followers   []*follower
	copied      notify.Broadcast // fires when a follower holds more
	excusing    sync.Mutex       // held while a damaged follower's leave is decided

	starting, nudging, balancing, relieving chore
}

// follower is what the leader knows of another voter.
type follower struct {
	node    int32
	retry   chan struct{} // ends the pause after a failed call
	calls   atomic.Int32  // Raft's calls to it that are under way
	match   atomic.Uint64 // it holds the log through here
	commit  atomic.Uint64 // it knows that this much is committed
	run     atomic.Uint64 // the start of its replica that last answered
	excused atomic.Uint64 // the start of its replica that was given leave
	telling atomic.Bool   // a call that tells it of a commit is under way

	mu         sync.Mutex
	joined     time.Time // when it came into sync; zero until then
	trailing   time.Time // since when it has lacked goal; zero if it does not
	goal       uint64
	backlogEnd uint64 // entries up to here were written while it was away
	keepFrom   uint64 // a copy needs the log from here, until keepUntil
	keepUntil  time.Time
}

// stateChanged runs on Raft's main goroutine, except for a shutdown.
func (r *replica) stateChanged(state raft.RaftState) {
	var next *tenure
	if state == raft.Leader {
		next = &tenure{r: r, term: r.raft.CurrentTerm(), began: time.Now()}
		next.ctx, next.cancel = context.WithCancel(r.ctx)
		for _, node := range r.peers {
			next.followers = append(next.followers, &follower{node: node, retry: make(chan struct{}, 1), backlogEnd: r.store.end().index})
		}
		r.logger.Debug("elected", "term", next.term)
	}
	if last := r.tenure.Swap(next); last != nil {
		last.cancel()
		last.endLead()
	}
	r.host.poke()
}

// startLead begins a Lead, which serves once its barrier has been applied.
func (t *tenure) startLead() {
	l := newLead(t)
	if !t.lead.CompareAndSwap(nil, l) {
		return
	}
	if t.ctx.Err() != nil || t.handingOver.Load() {
		l.end()
	}
	_ = l.enqueue(l.barrier) // fails only if the Lead has ended
}

func (t *tenure) endLead() {
	if l := t.lead.Load(); l != nil {
		l.end()
	}
}

// nudge makes Raft call its followers, which only a new entry does.
func (t *tenure) nudge() {
	if l := t.lead.Load(); l != nil {
		_ = l.enqueue(l.newFiller()) // a next Lead's barrier does as well
	}
}

// fit reports whether this leader can get entries committed.
func (t *tenure) fit() bool {
	return t.r.hasQuorum(t.r.host.mesh.Alive) && t.r.diskWorks()
}

func (t *tenure) follower(node int32) *follower {
	return t.followers[slices.Index(t.r.peers, node)]
}

// copies counts the replicas that hold a committed entry.
func (t *tenure) copies(index uint64) int {
	count := 1
	for _, f := range t.followers {
		if f.match.Load() >= index {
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
	if run := f.excused.Load(); run != 0 && run == f.run.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.joined.IsZero() && (f.trailing.IsZero() || time.Since(f.trailing) < maxLag) && t.r.host.Alive(node)
}

func (t *tenure) inSync() []int32 {
	return slices.DeleteFunc(slices.Clone(t.r.cfg.Voters), func(node int32) bool { return !t.isInSync(node) })
}

// needed returns the first index that a follower in good standing still needs.
// Dropping or rewriting it would cost that follower a copy of the whole log.
func (t *tenure) needed() uint64 {
	first := uint64(math.MaxUint64)
	for _, f := range t.followers {
		inSync := t.isInSync(f.node)
		f.mu.Lock()
		if inSync || time.Now().Before(f.keepUntil) && t.r.host.Alive(f.node) {
			first = min(first, max(f.match.Load()+1, f.keepFrom))
		}
		f.mu.Unlock()
	}
	return first
}

// chase sets the log's present end as the follower's goal, unless it has one.
func (f *follower) chase(end uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.trailing.IsZero() {
		f.trailing, f.goal = time.Now(), end
	}
}

// advance records an acknowledgement, and reports whether it puts the follower
// in sync: it has reached its goal within maxLag.
func (f *follower) advance(match uint64) (joins bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.match.Store(match)
	if f.trailing.IsZero() || match < f.goal {
		return false
	}
	if time.Since(f.trailing) >= maxLag {
		f.joined = time.Time{}
	} else if joins = f.joined.IsZero(); joins {
		f.joined = time.Now()
	}
	f.trailing = time.Time{}
	return joins
}

// lost forgets where the follower stands. end is the log's last index.
func (f *follower) lost(end uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.joined, f.trailing, f.backlogEnd = time.Time{}, time.Time{}, end
	f.match.Store(0)
	f.commit.Store(0)
}

func (f *follower) keep(from uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keepFrom, f.keepUntil = from, time.Now().Add(copyGrace)
}

func (f *follower) inBacklog(index uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return index <= f.backlogEnd
}

func (f *follower) joinedBefore(t time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.joined.IsZero() && f.joined.Before(t)
}
