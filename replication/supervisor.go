package replication

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	reviewInterval = 100 * time.Millisecond
	rejoinInterval = 500 * time.Millisecond
	// preferredLeaderDelay is how long the preferred leader must have been in sync before leadership
	// returns to it. It also paces the attempts to transfer leadership.
	preferredLeaderDelay = 2 * time.Second
)

// job is background work that runs once at a time. Only the supervisor starts jobs.
type job struct {
	running atomic.Bool
	began   time.Time
}

// tryBegin reports whether a run may begin, at least interval after the last one began. The run must end
// with done.
func (c *job) tryBegin(now time.Time, interval time.Duration) bool {
	if c.running.Load() || now.Sub(c.began) < interval {
		return false
	}
	c.running.Store(true)
	c.began = now
	return true
}

func (c *job) done() { c.running.Store(false) }

// supervisor takes the place of all groups' timers. It reviews each group at every tick, and
// whenever it is asked to. A review only reads memory and never blocks: slow work becomes a job.
type supervisor struct {
	*hostEnv
	groups *groupTable
	// check runs before each round of reviews.
	check func()

	// These semaphores bound the background checkpoints, leadership transfers and pre-votes.
	checkpointSlots, transferSlots, preVoteSlots chan struct{}

	starved  atomic.Bool  // a job has found no free slot
	seekers  atomic.Int32 // replicas that are looking for a leader
	resigned atomic.Bool  // the broker takes no more leaderships

	wake   chan struct{}
	allDue atomic.Bool
	mu     sync.Mutex
	due    map[GroupID]struct{}
}

func newSupervisor(env *hostEnv, groups *groupTable, check func()) *supervisor {
	return &supervisor{
		hostEnv: env, groups: groups, check: check, wake: make(chan struct{}, 1),
		checkpointSlots: make(chan struct{}, 2), transferSlots: make(chan struct{}, 32), preVoteSlots: make(chan struct{}, 16),
	}
}

// reviewAll asks for a review of all groups.
func (s *supervisor) reviewAll() {
	s.allDue.Store(true)
	notify.Poke(s.wake)
}

// reviewGroup asks for a review of one group, if this broker holds it.
func (s *supervisor) reviewGroup(id GroupID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.due == nil {
		s.due = map[GroupID]struct{}{}
	}
	s.due[id] = struct{}{}
	notify.Poke(s.wake)
}

func (g *Group) requestReview() { g.host.supervisor.reviewGroup(g.cfg.ID) }

func (s *supervisor) run() {
	tick := time.NewTicker(reviewInterval)
	defer tick.Stop()
	var groups []*Group
	var rested <-chan time.Time // nil unless a review of all groups must wait
	for {
		select {
		case <-rested:
			rested = nil
		case <-tick.C:
			s.allDue.Store(true)
		case <-s.wake:
		case <-s.ctx.Done():
			return
		}
		s.check()
		now := time.Now()
		all := rested == nil && s.allDue.Swap(false)
		groups = s.dueGroups(groups[:0], all)
		for _, g := range groups {
			g.review(now)
		}
		clear(groups)
		// Pause in proportion to the work, so that reviews take a bounded share of a core. After a review
		// of all groups, only the next such review waits.
		if pause := min(4*time.Since(now), reviewInterval); all {
			rested = time.After(pause)
		} else {
			time.Sleep(pause)
		}
	}
}

func (s *supervisor) dueGroups(groups []*Group, all bool) []*Group {
	s.mu.Lock()
	due := s.due
	s.due = nil
	s.mu.Unlock()
	if all {
		return s.groups.list(groups)
	}
	for id := range due {
		if g := s.groups.get(id); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

func (s *supervisor) runJob(c *job, now time.Time, interval time.Duration, work func()) {
	if c.tryBegin(now, interval) {
		s.tasks.Go(func() {
			defer c.done()
			work()
		})
	}
}

// runJob runs a job that halt waits for. If slots is not nil, the job needs a slot in that semaphore.
func (r *replica) runJob(c *job, now time.Time, interval time.Duration, slots chan struct{}, work func()) {
	if slots != nil && len(slots) == cap(slots) {
		r.host.supervisor.starved.Store(true)
		return
	}
	if !c.tryBegin(now, interval) || !r.enter() {
		return
	}
	if slots != nil {
		slots <- struct{}{}
	}
	go func() {
		defer r.release()
		defer c.done()
		work()
		if slots != nil {
			<-slots
			if r.requestReview(); r.host.supervisor.starved.Swap(false) {
				r.host.supervisor.reviewAll()
			}
		}
	}()
}
