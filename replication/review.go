package replication

import (
	"slices"
	"time"
)

func (g *Group) review(now time.Time) {
	h, r := g.host, g.replica.Load()
	if r != nil && r.ctx.Err() != nil || g.offline.Load() {
		h.supervisor.runJob(&g.repairing, now, repairPause, g.repair)
		return
	}
	if g.snapshotIsIdle() {
		h.supervisor.runJob(&g.abandoning, now, 0, g.abandonIdleSnapshot)
	}
	leader, claimed := h.Leader(g.cfg.ID)
	following := claimed && leader.Node != h.cfg.ID
	if r == nil {
		if following && g.empty.Load() {
			h.supervisor.runJob(&g.rejoining, now, rejoinInterval, func() { g.rejoin(leader.Node, envelope{}) })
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
		// Rejoin after a restart, and also if our term is later than the leader's, which makes it step
		// down.
		if term := g.hardState.term(); !r.election.hasFollowed.Load() || term > leader.Term {
			h.supervisor.runJob(&g.rejoining, now, rejoinInterval, func() {
				g.rejoin(leader.Node, envelope{Term: term, Index: r.incarnation, LogTerm: r.store.end().term()})
			})
		}
	case r.leaderless() && !r.abstains():
		r.runJob(&r.election.seeking, now, 0, nil, r.seekLeader)
	}
	if r.cacheIsIdle() {
		r.runJob(&r.cache.flushing, now, repairPause, h.supervisor.checkpointSlots, r.flushCache)
	}
	if r.checkpointDue(now) {
		r.runJob(&r.checkpointing, now, 0, h.supervisor.checkpointSlots, r.saveInBackground)
	}
}

func (t *leaderTerm) review(now time.Time) {
	r, l := t.r, t.session.Load()
	if r.damage.Load() != nil && now.Sub(t.began) > r.host.peers.rankDelay() && !r.hasQuorum(t.isInSync) {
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
	case l.announcedConfiguration.Load() == nil:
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
	// Keep leadership during a move, since a new leader would start a learner's snapshot again.
	moving := t.reviewConfiguration(now)
	if r.impaired() {
		r.runJob(&t.balancing, now, preferredLeaderDelay, r.host.supervisor.transferSlots, func() { r.transferLeadership(r.ctx, r.peers()) })
	} else if f := t.follower(c.voters[0]); f != nil && !moving && t.isInSync(f.node) && f.inSyncBefore(now.Add(-preferredLeaderDelay)) {
		r.runJob(&t.balancing, now, 2*preferredLeaderDelay, r.host.supervisor.transferSlots, func() { r.transferLeadership(r.ctx, c.voters[:1]) })
	}
}
