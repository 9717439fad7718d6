package classic

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"
)

// Protocol is an assignor that a member offers, with the member's input to it.
type Protocol struct {
	Name     string
	Metadata []byte
}

// Member is the lasting part of a member. Its slices are never written to, so
// copies may share them.
type Member struct {
	Identity
	ClientID         string
	ClientHost       string
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	Protocols        []Protocol // most preferred first
	Assignment       []byte
}

// Metadata returns what the member offered for a protocol.
func (m *Member) Metadata(protocol string) []byte {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func (m *Member) size() int {
	size := memberOverhead + len(m.MemberID) + len(m.InstanceID) + len(m.ClientID) + len(m.ClientHost) + len(m.Assignment)
	for _, p := range m.Protocols {
		size += protocolOverhead + len(p.Name) + len(p.Metadata)
	}
	return size
}

func sameProtocols(a, b []Protocol) bool {
	return slices.EqualFunc(a, b, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

type member struct {
	Member
	rank     uint64 // order of admission
	expires  time.Time
	join     Ticket // parked, or 0
	sync     Ticket // parked, or 0
	isNew    bool   // has not yet been part of a generation
	mustSync bool   // has not yet synced in this generation
}

// canExpire is false while the member waits on the group, since it cannot
// send heartbeats then.
func (m *member) canExpire() bool { return m.isNew || m.join == 0 && m.sync == 0 }

func (g *Group) add(details Member) *member {
	g.admitted++
	m := &member{Member: details, rank: g.admitted}
	g.index(m)
	return m
}

func (g *Group) update(m *member, details Member) {
	g.unindex(m)
	m.Member = details
	g.index(m)
}

func (g *Group) remove(m *member) {
	g.refuseJoin(m, errUnknownMember)
	g.refuseSync(m, errUnknownMember)
	g.unindex(m)
}

func (g *Group) index(m *member) {
	g.members[m.MemberID] = m
	if m.InstanceID != "" {
		g.instances[m.InstanceID] = m
	}
	for _, p := range m.Protocols {
		g.support[p.Name]++
	}
	g.bytes += m.size()
}

func (g *Group) unindex(m *member) {
	delete(g.members, m.MemberID)
	delete(g.instances, m.InstanceID)
	for _, p := range m.Protocols {
		if g.support[p.Name]--; g.support[p.Name] == 0 {
			delete(g.support, p.Name)
		}
	}
	g.bytes -= m.size()
}

func (g *Group) assign(m *member, assignment []byte) {
	g.bytes += len(assignment) - len(m.Assignment)
	m.Assignment = assignment
}

func pendingSize(id string) int { return pendingOverhead + len(id) }

func (g *Group) dropPending(id string) bool {
	_, ok := g.pending[id]
	if ok {
		delete(g.pending, id)
		g.bytes -= pendingSize(id)
	}
	return ok
}

// ordered returns the members, oldest first.
func (g *Group) ordered() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.rank, b.rank) })
}

// Members returns the members, oldest first.
func (g *Group) Members() []Member {
	var members []Member
	for _, m := range g.ordered() {
		members = append(members, m.Member)
	}
	return members
}
