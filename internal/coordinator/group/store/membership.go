package store

import (
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

// membership holds the members of a managed group. A classic group has the zero one.
type membership struct {
	kind        managed.Kind
	incarnation int64
	epoch       int32
	members     map[string]managed.Member
}

// SaveChange stores a step in a managed group's membership. It creates the
// group if need be, and converts a classic one, which keeps its offsets.
type SaveChange struct {
	Group           string
	Time            int64  // Unix ms
	MetadataVersion uint64 // as in a Commit
	// Incarnation is set only in a snapshot. Otherwise a new group takes the next.
	Incarnation int64
	Change      managed.Change
}

func (*SaveChange) kind() kind { return kindSaveChange }

func (r *SaveChange) fields(c *coder) {
	c.string(&r.Group)
	integer(c, &r.Time)
	integer(c, &r.MetadataVersion)
	integer(c, &r.Incarnation)
	c.string((*string)(&r.Change.Kind))
	integer(c, &r.Change.Epoch)
	list(c, &r.Change.Removed, c.string)
	list(c, &r.Change.Members, c.member)
}

func (c *coder) member(m *managed.Member) {
	for _, text := range []*string{&m.ID, &m.InstanceID, &m.RackID, &m.ClientID, &m.ClientHost, &m.Pattern, &m.Assignor, &m.Classic.Protocol} {
		c.string(text)
	}
	integer(c, &m.RebalanceTimeout)
	integer(c, &m.Classic.SessionTimeout)
	list(c, &m.Topics, c.string)
	integer(c, &m.Epoch)
	integer(c, &m.PreviousEpoch)
	c.bool(&m.Away)
	var topic [16]byte // stored once for each run of partitions
	partition := func(p *assign.Partition) {
		differs := p.Topic != topic
		if c.bool(&differs); differs {
			c.fixed(p.Topic[:])
			topic = p.Topic
		} else if c.from != nil {
			p.Topic = topic
		}
		integer(c, &p.Number)
	}
	list(c, (*[]assign.Partition)(&m.Target), partition)
	list(c, &m.Grants, func(g *managed.Grant) {
		partition(&g.Partition)
		integer(c, &g.Since)
		c.bool(&g.Revoking)
	})
}

func (r *SaveChange) apply(s *state) {
	s.metadataVersion = max(s.metadataVersion, r.MetadataVersion)
	g := s.create(r.Group)
	if g.membership.kind != r.Change.Kind {
		g.generation = classic.Generation{}
		g.membership = membership{kind: r.Change.Kind, incarnation: r.Incarnation, members: map[string]managed.Member{}}
		if r.Incarnation == 0 {
			s.incarnations++
			g.membership.incarnation = s.incarnations
		}
	}
	g.savedAt, g.membership.epoch = r.Time, r.Change.Epoch
	for _, id := range r.Change.Removed {
		delete(g.membership.members, id)
	}
	for _, m := range r.Change.Members {
		g.membership.members[m.ID] = m
	}
}

func (r *membership) whole() managed.Change {
	whole := managed.Change{Kind: r.kind, Epoch: r.epoch}
	for _, id := range slices.Sorted(maps.Keys(r.members)) {
		whole.Members = append(whole.Members, r.members[id])
	}
	return whole
}

// Membership returns a managed group's whole state, and the zero Change for any other.
func (s *Store) Membership(group string) managed.Change {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if g := s.groups[group]; g != nil {
		return g.membership.whole()
	}
	return managed.Change{}
}

// Kind returns "" unless a group is managed. Its incarnation is then positive,
// and above that of every earlier group of its name.
func (s *Store) Kind(group string) (kind managed.Kind, incarnation int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if g := s.groups[group]; g != nil {
		return g.membership.kind, g.membership.incarnation
	}
	return "", 0
}
