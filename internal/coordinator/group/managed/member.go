package managed

import (
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
)

// Member is what is stored of a member. Its slices are never changed in place.
type Member struct {
	Profile
	Epoch int32
	// PreviousEpoch is the epoch before Epoch. The client still has it if the reply with Epoch was
	// lost.
	PreviousEpoch int32
	// Away marks a static member that has stopped and is expected back.
	Away   bool
	Target assign.Set
	Grants []Grant // in order of partition
}

// Profile is what a member's heartbeats say about it.
type Profile struct {
	ID               string
	InstanceID       string // empty unless the member is static
	RackID           string
	ClientID         string
	ClientHost       string
	RebalanceTimeout time.Duration
	Topics           []string // sorted
	Pattern          string
	Assignor         string
	Classic          Classic
}

// Grant is a partition that a member may be reading.
type Grant struct {
	assign.Partition
	Since    int32 // the member's epoch when it was granted
	Revoking bool  // the member is to give it up, and has not said that it did
}

func compareGrants(a, b Grant) int { return assign.Compare(a.Partition, b.Partition) }

// Assigned returns the partitions that the member is meant to be reading now.
func (m *Member) Assigned() assign.Set {
	var assigned assign.Set
	for _, grant := range m.Grants {
		if !grant.Revoking {
			assigned = append(assigned, grant.Partition)
		}
	}
	return assigned
}

func (m *Member) grant(p assign.Partition) (Grant, bool) {
	i, found := slices.BinarySearchFunc(m.Grants, p, func(g Grant, p assign.Partition) int { return assign.Compare(g.Partition, p) })
	if !found {
		return Grant{}, false
	}
	return m.Grants[i], true
}

func (m *Member) revoking() bool {
	return slices.ContainsFunc(m.Grants, func(g Grant) bool { return g.Revoking })
}

type member struct {
	Member
	viewer   Viewer
	expires  time.Time
	revokeBy time.Time // applies only while it is revoking
	// unreported says that the member was told to revoke partitions that its last heartbeat did
	// not list as owned. A client that never heard of them sees no change and sends no new list.
	// So at revokeBy the partitions are freed, and the member is not removed.
	unreported bool
	// joinBy and syncBy are zero unless a classic member owes that request.
	joinBy, syncBy time.Time
}

func (g *Group) add(details Member) *member {
	m := &member{Member: details}
	g.index(m)
	return m
}

// update is the only way in which a member's stored part changes.
func (g *Group) update(m *member, change func()) {
	g.unindex(m)
	change()
	g.index(m)
}

func (g *Group) expel(m *member) {
	g.unindex(m)
	g.stale = true
}

func (g *Group) index(m *member) {
	g.members[m.ID], g.unsaved[m.ID] = m, true
	g.bytes += m.size()
	if m.InstanceID != "" {
		g.instances[m.InstanceID] = m
	}
	if m.Pattern != "" {
		g.patterns[m.Pattern]++
	}
	if g.kind == Consumer {
		for _, grant := range m.Grants {
			g.owned[grant.Partition] = true
		}
	}
}

func (g *Group) unindex(m *member) {
	g.unsaved[m.ID] = true
	g.bytes -= m.size()
	delete(g.members, m.ID)
	delete(g.instances, m.InstanceID)
	if g.patterns[m.Pattern]--; g.patterns[m.Pattern] <= 0 {
		delete(g.patterns, m.Pattern)
	}
	for _, grant := range m.Grants {
		delete(g.owned, grant.Partition)
	}
}
