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
	preferredLeaderDelay = 2 * time.Second
)

// chore is a background job of which one run at a time is wanted. Only the
// supervisor starts chores.
type job struct {
	running atomic.Bool
	began   time.Time
}

// claim reports whether a run may begin, at least interval after the last one
// began. The run must end with done.
func (c *job) tryBegin(now time.Time, interval time.Duration) bool {
	if c.running.Load() || now.Sub(c.began) < interval {
		return false
	}
	c.running.Store(true)
	c.began = now
	return true
}

func (c *job) done() { c.running.Store(false) }

// agenda is what the supervisor is to review before its next tick.
type reviewQueue struct {
	all     atomic.Bool
	starved atomic.Bool // a chore has found no free slot

	mu     sync.Mutex
	groups map[GroupID]struct{}
}

func (a *reviewQueue) takeGroups() (groups map[GroupID]struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	groups, a.groups = a.groups, nil
	return groups
}

// poke asks for a review of all groups.
func (h *Host) reviewAll() {
	h.agenda.all.Store(true)
	notify.Poke(h.wake)
}

// pokeGroup asks for a review of one group, if this broker holds it.
func (h *Host) reviewGroup(id GroupID) {
	a := &h.agenda
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.groups == nil {
		a.groups = map[GroupID]struct{}{}
	}
	a.groups[id] = struct{}{}
	notify.Poke(h.wake)
}

func (g *Group) requestReview() { g.host.reviewGroup(g.cfg.ID) }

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

func (h *Host) runJob(c *job, now time.Time, interval time.Duration, work func()) {
	if c.tryBegin(now, interval) {
		h.tasks.Go(func() {
			defer c.done()
			work()
		})
	}
}

// runChore runs a job that halting the replica waits for. If slots is not nil,
// the job needs room in it.
func (r *replica) runJob(c *job, now time.Time, interval time.Duration, slots chan struct{}, work func()) {
	if slots != nil && len(slots) == cap(slots) {
		r.host.agenda.starved.Store(true)
		return
	}
	if !c.tryBegin(now, interval) || !r.enter() {
		return
	}
	if slots != nil {
		slots <- struct{}{}
	}
	go func() {
		defer r.users.Done()
		defer c.done()
		work()
		if slots != nil {
			<-slots
			if r.requestReview(); r.host.agenda.starved.Swap(false) {
				r.host.reviewAll()
			}
		}
	}()
}

func (g *Group) review(now time.Time) {
	h, r := g.host, g.replica.Load()
	if r != nil && r.ctx.Err() != nil || g.offline.Load() {
		h.runJob(&g.repairing, now, repairPause, g.repair)
		return
	}
	if g.snapshotIsIdle() {
		h.runJob(&g.abandoning, now, 0, g.abandonIdleSnapshot)
	}
	leader, claimed := h.Leader(g.cfg.ID)
	following := claimed && leader.Node != h.cfg.ID
	if r == nil {
		if following && g.empty.Load() {
			h.runJob(&g.rejoining, now, rejoinInterval, func() { g.rejoin(leader.Node, envelope{}) })
		}
		return
	}

	if following && r.damage.Load() != nil {
		r.runJob(&r.settingAside, now, rejoinInterval, nil, func() { r.askToSetAside(leader.Node) })
	}
	switch t := r.leaderTerm.Load(); {
	case t != nil && max(leader.Term, t.supersededBy.Load()) > t.term:
		t.endSession()
		r.runJob(&r.election.seeking, now, 0, nil, func() { r.raft.enterTerm(max(leader.Term, t.supersededBy.Load())) })
	case t != nil:
		t.review(now)
	case following:
		// A leader of an earlier term than ours steps down when it hears of it.
		if term := g.hardState.term(); !r.election.hasFollowed.Load() || term > leader.Term {
			h.runJob(&g.rejoining, now, rejoinInterval, func() {
				g.rejoin(leader.Node, envelope{Term: term, Index: r.incarnation, LogTerm: r.store.end().term()})
			})
		}
	case r.leaderless() && !r.abstains():
		r.runJob(&r.election.seeking, now, 0, nil, r.seekLeader)
	}
	if r.cacheIsIdle() {
		r.runJob(&r.cache.flushing, now, repairPause, h.checkpointSlots, r.flushCache)
	}
	if r.checkpointDue(now) {
		r.runJob(&r.checkpointing, now, 0, h.checkpointSlots, r.saveInBackground)
	}
}

func (t *leaderTerm) review(now time.Time) {
	r, l := t.r, t.session.Load()
	if r.damage.Load() != nil && now.Sub(t.began) > r.host.rankDelay() && !r.hasQuorum(t.isInSync) {
		r.runJob(&t.steppingDown, now, rejoinInterval, nil, t.stepDownIfDamaged)
	}
	switch {
	case !t.canCommit():
		t.endSession()
		return
	case t.transferring.Load():
		return
	case l == nil:
		r.runJob(&t.starting, now, 0, nil, t.startSession)
		return
	case !l.announced.Load():
		return
	}

	announced := l.InSync()
	c := r.configuration()
	changed := l.announcedConfiguration.Load() != r.committedConfiguration.Load()
	for _, f := range t.followers() {
		inSync := t.isInSync(f.node)
		changed = changed || (inSync && c.isVoter(f.node)) != slices.Contains(announced, f.node)
		switch {
		case f.calls.Load() > 0:
		case !r.host.Alive(f.node):
			f.reset(r.store.end().index)
		case !inSync:
			r.runJob(&t.appendingNoOp, now, rejoinInterval, nil, t.appendNoOp)
		default:
			t.startSendingCommit(f)
		}
	}
	if changed {
		l.announce()
	}
	if r.host.claims.anyFull.Load() {
		r.runJob(&t.reviewingFull, now, fullFollowerInterval, nil, t.reviewFullFollowers)
	}
	// A change of leader would start a newcomer's copy again.
	moving := t.reviewConfiguration(now)
	if r.impaired() {
		r.runJob(&t.balancing, now, preferredLeaderDelay, r.host.transferSlots, func() { r.transferLeadership(r.ctx, r.peers()) })
	} else if f := t.follower(c.voters[0]); f != nil && !moving && t.isInSync(f.node) && f.inSyncBefore(now.Add(-preferredLeaderDelay)) {
		r.runJob(&t.balancing, now, 2*preferredLeaderDelay, r.host.transferSlots, func() { r.transferLeadership(r.ctx, c.voters[:1]) })
	}
}
