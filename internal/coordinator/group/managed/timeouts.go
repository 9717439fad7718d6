package managed

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Wake returns when to call Tick, which may be early. The zero time means never.
func (g *Group) Wake() time.Time { return g.wake }

// Tick removes the members that have been silent for a session, or have let their
// rebalance timeout pass without revoking, joining or syncing. It returns their ids.
func (g *Group) Tick(now time.Time) (expelled []string) {
	g.wake = time.Time{}
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		m := g.members[id]
		if m.unreported && !m.revokeBy.After(now) {
			g.release(m, func(grant Grant) bool { return grant.Revoking })
		}
		if deadline := m.deadline(); deadline.After(now) {
			g.wakeBy(deadline)
		} else {
			g.expel(m)
			expelled = append(expelled, id)
		}
	}
	return expelled
}

// deadline returns when the member is removed, unless it acts.
func (m *member) deadline() time.Time {
	deadline := earlier(m.expires, earlier(m.joinBy, m.syncBy))
	if m.revoking() {
		return earlier(deadline, m.revokeBy)
	}
	return deadline
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (g *Group) wakeBy(deadline time.Time) { g.wake = earlier(g.wake, deadline) }

func (g *Group) renew(now time.Time, m *member) {
	m.expires = now.Add(cmp.Or(m.Classic.SessionTimeout, SessionTimeout))
	g.wakeBy(m.expires)
}

// startRebalanceTimeout returns the deadline for a step that a member must take.
func (g *Group) startRebalanceTimeout(now time.Time, m *member) time.Time {
	deadline := now.Add(m.RebalanceTimeout)
	g.wakeBy(deadline)
	return deadline
}
