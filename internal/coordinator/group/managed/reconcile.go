package managed

import (
	"slices"
	"time"
)

// reconciled reports whether a member has reached its target. Comparing lengths is enough, since a
// member in the group's epoch has no grant outside its target.
func (g *Group) reconciled(m *member) bool {
	return m.Epoch == g.epoch && len(m.Grants) == len(m.Target)
}

// reconcile moves a member as far towards its target as is safe, and reports
// whether its assignment changed. It enters the group's epoch only once it has
// given up what it must, and is granted only partitions that nobody holds.
func (g *Group) reconcile(now time.Time, m *member, r Request, catalog Catalog) (changed bool) {
	if g.reconciled(m) {
		return false
	}
	mayBeReading := func(grant Grant) bool {
		return g.kind == Consumer && r.Epoch != JoinEpoch && (r.Owned == nil || r.Owned.Has(grant.Partition))
	}
	// A client lists a partition as owned only once it has started to read it. So a partition that
	// it may have been told about is not free until it has been told to revoke it.
	mayTakeUp := func(grant Grant) bool {
		if g.kind != Consumer || m.IsClassic() || grant.Revoking || r.Epoch < grant.Since {
			return false
		}
		_, exists := catalog.TopicName(grant.Topic)
		return exists
	}
	withheld := func(grant Grant) bool { return grant.Revoking && mayBeReading(grant) }
	if slices.ContainsFunc(m.Grants, withheld) {
		m.unreported = m.unreported && r.Owned == nil
		return false
	}
	before := m.Assigned()
	g.release(m, func(grant Grant) bool { return m.unwanted(grant) && !mayBeReading(grant) && !mayTakeUp(grant) })
	if slices.ContainsFunc(m.Grants, m.unwanted) {
		g.revoke(now, m)
		m.unreported = !slices.ContainsFunc(m.Grants, withheld)
	} else {
		g.advance(m, r.Epoch)
	}
	return !slices.Equal(before, m.Assigned())
}

func (m *Member) unwanted(grant Grant) bool { return grant.Revoking || !m.Target.Has(grant.Partition) }

// release frees partitions for other members.
func (g *Group) release(m *member, done func(Grant) bool) {
	if slices.ContainsFunc(m.Grants, done) {
		g.update(m, func() { m.Grants = slices.DeleteFunc(slices.Clone(m.Grants), done) })
	}
}

func (g *Group) revoke(now time.Time, m *member) {
	grants := slices.Clone(m.Grants)
	for i := range grants {
		grants[i].Revoking = m.unwanted(grants[i])
	}
	g.update(m, func() { m.Grants = grants })
	m.revokeBy, m.unreported = g.startRebalanceTimeout(now, m), false
}

func (g *Group) advance(m *member, knownEpoch int32) {
	var fresh []Grant
	for _, p := range m.Target {
		if _, granted := m.grant(p); !granted && !g.owned[p] {
			fresh = append(fresh, Grant{Partition: p, Since: g.epoch})
		}
	}
	if len(fresh) == 0 && m.Epoch == g.epoch {
		return
	}
	g.update(m, func() {
		m.Grants = slices.Concat(m.Grants, fresh)
		slices.SortFunc(m.Grants, compareGrants)
		if m.Epoch != g.epoch {
			m.Epoch, m.PreviousEpoch = g.epoch, knownEpoch
		}
	})
}
