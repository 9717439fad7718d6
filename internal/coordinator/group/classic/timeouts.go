package classic

import (
	"fmt"
	"time"
)

// Wake returns when Tick is next due, or the zero time for never. It may be
// early, which lets a heartbeat cost the same in a group of any size.
func (g *Group) Wake() time.Time { return g.wake }

// Tick acts on every timeout that has passed.
func (g *Group) Tick(now time.Time) {
	for id, lapses := range g.pending {
		if !now.Before(lapses) {
			g.dropPending(id)
		}
	}
	for _, m := range g.ordered() {
		if m.canExpire() && !now.Before(m.expires) {
			g.remove(m)
			g.rebalance(now, fmt.Sprintf("the session of member %q timed out", m.MemberID))
		}
	}
	if !g.deadline.IsZero() && !now.Before(g.deadline) {
		g.deadline = time.Time{}
		if g.state == PreparingRebalance {
			g.completeJoin(now)
		} else {
			g.removeUnsynced(now)
		}
	}
	g.completeIfAllJoined(now)

	g.wake = g.deadline
	if g.gatherUntil.After(now) {
		g.wakeBy(g.gatherUntil)
	}
	for _, lapses := range g.pending {
		g.wakeBy(lapses)
	}
	for _, m := range g.members {
		if m.canExpire() {
			g.wakeBy(m.expires)
		}
	}
}

// removeUnsynced removes the members that joined but never synced. Heartbeats
// would otherwise let them sit on partitions, or as leader stall the group.
func (g *Group) removeUnsynced(now time.Time) {
	var reason string
	for _, m := range g.ordered() {
		if m.mustSync {
			g.remove(m)
			reason = fmt.Sprintf("member %q did not sync in time", m.MemberID)
		}
	}
	if reason != "" {
		g.rebalance(now, reason)
	}
}

func (g *Group) renew(now time.Time, m *member) {
	if !m.isNew {
		m.expires = now.Add(m.SessionTimeout)
		g.wakeBy(m.expires)
	}
}

// restartDeadline allows the longest rebalance timeout of any member.
func (g *Group) restartDeadline(now time.Time) {
	var timeout time.Duration
	for _, m := range g.members {
		timeout = max(timeout, m.RebalanceTimeout)
	}
	g.deadline = now.Add(timeout)
	g.wakeBy(g.deadline)
}

func (g *Group) wakeBy(t time.Time) {
	if g.wake.IsZero() || t.Before(g.wake) {
		g.wake = t
	}
}
