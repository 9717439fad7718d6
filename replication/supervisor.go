package replication

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	reviewInterval = 100 * time.Millisecond
	rejoinInterval = 500 * time.Millisecond
	// settleTime is how long the preferred leader must have been in sync before
	// leadership returns to it, and the pause between attempts.
	settleTime = 2 * time.Second
)

// chore is a background job of which one run at a time is wanted. Only the
// supervisor starts chores.
type chore struct {
	running atomic.Bool
	began   time.Time
}

// claim reports whether a run may begin, at least interval after the last one
// began. The run must end with done.
func (c *chore) claim(now time.Time, interval time.Duration) bool {
	if c.running.Load() || now.Sub(c.began) < interval {
		return false
	}
	c.running.Store(true)
	c.began = now
	return true
}

func (c *chore) done() { c.running.Store(false) }

// agenda is what the supervisor is to review before its next tick.
type agenda struct {
	all     atomic.Bool
	starved atomic.Bool // a chore has found no free slot

	mu     sync.Mutex
	groups map[GroupID]struct{}
}

func (a *agenda) takeGroups() (groups map[GroupID]struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	groups, a.groups = a.groups, nil
	return groups
}

// poke asks for a review of all groups.
func (h *Host) poke() {
	h.agenda.all.Store(true)
	notify.Poke(h.wake)
}

// pokeGroup asks for a review of one group, if this broker holds it.
func (h *Host) pokeGroup(id GroupID) {
	a := &h.agenda
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.groups == nil {
		a.groups = map[GroupID]struct{}{}
	}
	a.groups[id] = struct{}{}
	notify.Poke(h.wake)
}

func (g *Group) poke() { g.host.pokeGroup(g.cfg.ID) }

// supervise stands in for the timers of all groups. A review only looks at
// memory and never blocks: what takes time becomes a chore.
func (h *Host) supervise() {
	tick := time.NewTicker(reviewInterval)
	defer tick.Stop()
	var groups []*Group
	var rested <-chan time.Time // nil unless a review of all groups must wait
	for {
		select {
		case <-rested:
			rested = nil
		case <-tick.C:
			h.agenda.all.Store(true)
		case <-h.wake:
		case <-h.ctx.Done():
			return
		}
		if h.mesh.Foreign() > len(h.identity.Load().Members.Addrs)/2 {
			h.failWith(fmt.Errorf("the data folder %s belongs to another cluster than its peers", h.cfg.Dir))
		}
		now := time.Now()
		all := rested == nil && h.agenda.all.Swap(false)
		groups = h.dueGroups(groups[:0], all)
		for _, g := range groups {
			g.review(now)
		}
		clear(groups)
		// However many events there are, reviews take a bounded share of a core. Single
		// groups do not wait out the long pause after a review of all.
		if pause := min(4*time.Since(now), reviewInterval); all {
			rested = time.After(pause)
		} else {
			time.Sleep(pause)
		}
	}
}

func (h *Host) dueGroups(groups []*Group, all bool) []*Group {
	poked := h.agenda.takeGroups()
	if all {
		return h.listGroups(groups)
	}
	for id := range poked {
		if g := h.group(id); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

func (h *Host) runChore(c *chore, now time.Time, interval time.Duration, job func()) {
	if c.claim(now, interval) {
		h.tasks.Go(func() {
			defer c.done()
			job()
		})
	}
}

// runChore runs a job that halting the replica waits for. If slots is not nil,
// the job needs room in it.
func (r *replica) runChore(c *chore, now time.Time, interval time.Duration, slots chan struct{}, job func()) {
	if slots != nil && len(slots) == cap(slots) {
		r.host.agenda.starved.Store(true)
		return
	}
	if !c.claim(now, interval) || !r.enter() {
		return
	}
	if slots != nil {
		slots <- struct{}{}
	}
	go func() {
		defer r.users.Done()
		defer c.done()
		job()
		if slots != nil {
			<-slots
			if r.poke(); r.host.agenda.starved.Swap(false) {
				r.host.poke()
			}
		}
	}()
}

func (g *Group) review(now time.Time) {
	h, r := g.host, g.replica.Load()
	if r != nil && r.ctx.Err() != nil || g.offline.Load() {
		h.runChore(&g.repairing, now, repairPause, g.repair)
		return
	}
	if g.copyIsIdle() {
		h.runChore(&g.abandoning, now, 0, g.abandonIdleCopy)
	}
	leader, claimed := h.Leader(g.cfg.ID)
	following := claimed && leader.Node != h.cfg.ID
	if r == nil {
		if following && g.blank.Load() {
			h.runChore(&g.rejoining, now, rejoinInterval, func() { g.rejoin(leader.Node, envelope{}) })
		}
		return
	}

	if following && r.damage.Load() != nil {
		r.runChore(&r.leaving, now, rejoinInterval, nil, func() { r.askLeave(leader.Node) })
	}
	switch t := r.tenure.Load(); {
	case t != nil && max(leader.Term, t.outrankedBy.Load()) > t.term:
		t.endLead()
		r.runChore(&r.election.seeking, now, 0, nil, func() { r.enterTerm(max(leader.Term, t.outrankedBy.Load())) })
	case t != nil:
		t.review(now)
	case following:
		// A leader of an earlier term than ours steps down when it hears of it.
		if term := g.ballot.term(); !r.election.followed.Load() || term > leader.Term {
			h.runChore(&g.rejoining, now, rejoinInterval, func() {
				g.rejoin(leader.Node, envelope{Term: term, Index: r.runID, LogTerm: r.store.end().term()})
			})
		}
	case r.leaderless() && !r.yields():
		r.runChore(&r.election.seeking, now, 0, nil, r.seekLeader)
	}
	if r.cacheIsIdle() {
		r.runChore(&r.cache.flushing, now, repairPause, h.checkpoints, r.flushCache)
	}
	if r.checkpointDue(now) {
		r.runChore(&r.checkpointing, now, 0, h.checkpoints, r.saveInBackground)
	}
}

func (t *tenure) review(now time.Time) {
	r, l := t.r, t.lead.Load()
	if r.damage.Load() != nil && now.Sub(t.began) > r.host.turnTime() && !r.hasQuorum(t.isInSync) {
		r.runChore(&t.abdicating, now, rejoinInterval, nil, t.abdicate)
	}
	switch {
	case !t.fit():
		t.endLead()
		return
	case t.handingOver.Load():
		return
	case l == nil:
		r.runChore(&t.starting, now, 0, nil, t.startLead)
		return
	case !l.announced.Load():
		return
	}

	announced := l.InSync()
	c := r.roster()
	changed := l.shown.Load() != r.committedRoster.Load()
	for _, f := range t.followers() {
		inSync := t.isInSync(f.node)
		changed = changed || (inSync && c.votes(f.node)) != slices.Contains(announced, f.node)
		switch {
		case f.calls.Load() > 0:
		case !r.host.Alive(f.node):
			f.lost(r.store.end().index)
		case !inSync:
			r.runChore(&t.nudging, now, rejoinInterval, nil, t.nudge)
		default:
			t.tellCommit(f)
		}
	}
	if changed {
		l.announce()
	}
	if r.host.claims.anyFull.Load() {
		r.runChore(&t.relieving, now, relieveInterval, nil, t.relieveFullFollowers)
	}
	// A change of leader would start a newcomer's copy again.
	moving := t.reviewRoster(now)
	if r.impaired() {
		r.runChore(&t.balancing, now, settleTime, r.host.handovers, func() { r.handOver(r.ctx, r.peers()) })
	} else if f := t.follower(c.voters[0]); f != nil && !moving && t.isInSync(f.node) && f.joinedBefore(now.Add(-settleTime)) {
		r.runChore(&t.balancing, now, 2*settleTime, r.host.handovers, func() { r.handOver(r.ctx, c.voters[:1]) })
	}
}
