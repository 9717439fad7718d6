package store

import "github.com/raftwood/raftwood/internal/coordinator/group/classic"

// Record is a change to a Store.
type Record interface {
	kind() kind
	// fields passes each field to c, in the stored order.
	fields(c *coder)
	apply(s *state)
}

// kind is a record's type. The numbers are stored, so they never change.
type kind uint8

const (
	kindCommit         kind = 1
	kindSaveGeneration kind = 2
	kindDeleteOffsets  kind = 3
	kindDeleteGroup    kind = 4
	kindExpire         kind = 5
	kindDropTopic      kind = 6
	kindStage          kind = 7
	kindEndTransaction kind = 8
	kindSaveChange     kind = 9
	kindLeap           kind = 10
	kindRenumber       kind = 11
	kindLapse          kind = 12
)

var newRecord = map[kind]func() Record{
	kindCommit:         func() Record { return new(Commit) },
	kindSaveGeneration: func() Record { return new(SaveGeneration) },
	kindDeleteOffsets:  func() Record { return new(DeleteOffsets) },
	kindDeleteGroup:    func() Record { return new(DeleteGroup) },
	kindExpire:         func() Record { return new(Expire) },
	kindDropTopic:      func() Record { return new(DropTopic) },
	kindStage:          func() Record { return new(Stage) },
	kindEndTransaction: func() Record { return new(EndTransaction) },
	kindSaveChange:     func() Record { return new(SaveChange) },
	kindLeap:           func() Record { return new(Leap) },
	kindRenumber:       func() Record { return new(Renumber) },
	kindLapse:          func() Record { return new(Lapse) },
}

// Commit stores offsets, and creates the group if need be. It drops those that
// the group had in an earlier topic of the same name.
type Commit struct {
	Group string
	// MetadataVersion is that of the cluster metadata that gave the topic ids.
	MetadataVersion uint64
	Topics          []TopicOffsets
}

func (*Commit) kind() kind { return kindCommit }

func (r *Commit) fields(c *coder) {
	c.string(&r.Group)
	integer(c, &r.MetadataVersion)
	list(c, &r.Topics, func(t *TopicOffsets) {
		t.fields(c)
		list(c, &t.Offsets, func(o *Offset) {
			integer(c, &o.Partition)
			integer(c, &o.Offset)
			integer(c, &o.LeaderEpoch)
			c.string(&o.Metadata)
			integer(c, &o.Time)
			integer(c, &o.Retention)
		})
	})
}

func (t *Topic) fields(c *coder) {
	c.string(&t.Name)
	c.fixed(t.ID[:])
}

func (r *Commit) apply(s *state) {
	s.metadataVersion = max(s.metadataVersion, r.MetadataVersion)
	g := s.create(r.Group)
	for _, t := range r.Topics {
		s.unstageOlderTopic(g, t.Topic)
		for _, o := range t.Offsets {
			s.unstage(g, t.Name, o.Partition, everyStaged)
			s.putOffset(g, t.Topic, o)
		}
	}
}

// SaveGeneration stores a classic group's membership. It converts a managed
// group, which keeps its offsets.
type SaveGeneration struct {
	Group      string
	Time       int64 // Unix ms
	Generation classic.Generation
}

func (*SaveGeneration) kind() kind { return kindSaveGeneration }

func (r *SaveGeneration) fields(c *coder) {
	c.string(&r.Group)
	integer(c, &r.Time)
	g := &r.Generation
	integer(c, &g.Number)
	c.string(&g.ProtocolType)
	c.string(&g.Protocol)
	c.string(&g.Leader)
	c.bool(&g.Assigned)
	list(c, &g.Members, func(m *classic.Member) {
		c.string(&m.MemberID)
		c.string(&m.InstanceID)
		c.string(&m.ClientID)
		c.string(&m.ClientHost)
		integer(c, &m.SessionTimeout)
		integer(c, &m.RebalanceTimeout)
		list(c, &m.Protocols, func(p *classic.Protocol) {
			c.string(&p.Name)
			c.bytes(&p.Metadata)
		})
		c.bytes(&m.Assignment)
	})
}

func (r *SaveGeneration) apply(s *state) {
	g := s.create(r.Group)
	g.generation, g.membership, g.savedAt = r.Generation, membership{}, r.Time
}

// Partitions names some partitions of a topic.
type Partitions struct {
	Topic      string
	Partitions []int32
}

// DeleteOffsets removes some of a group's offsets.
type DeleteOffsets struct {
	Group  string
	Topics []Partitions
}

func (*DeleteOffsets) kind() kind { return kindDeleteOffsets }

func (r *DeleteOffsets) fields(c *coder) {
	c.string(&r.Group)
	list(c, &r.Topics, func(t *Partitions) {
		c.string(&t.Topic)
		list(c, &t.Partitions, func(p *int32) { integer(c, p) })
	})
}

func (r *DeleteOffsets) apply(s *state) {
	g := s.groups[r.Group]
	if g == nil {
		return
	}
	for _, t := range r.Topics {
		for _, partition := range t.Partitions {
			s.removeOffset(g, t.Topic, partition)
			s.unstage(g, t.Topic, partition, everyStaged)
		}
	}
}

// DeleteGroup removes a group with all its offsets.
type DeleteGroup struct{ Group string }

func (*DeleteGroup) kind() kind        { return kindDeleteGroup }
func (r *DeleteGroup) fields(c *coder) { c.string(&r.Group) }

func (r *DeleteGroup) apply(s *state) {
	if g := s.groups[r.Group]; g != nil {
		for name := range g.topics {
			s.removeTopic(g, name)
		}
		for name := range g.staged {
			s.unstageTopic(g, name)
		}
		delete(s.groups, r.Group)
	}
}

// Expire removes the offsets of a group without members that have outlived
// their retention at Time, and the group if that leaves none. It names no
// offsets, so it cannot undo a commit that reached the log just before it.
type Expire struct {
	Group string
	Time  int64 // Unix ms
}

func (*Expire) kind() kind { return kindExpire }

func (r *Expire) fields(c *coder) {
	c.string(&r.Group)
	integer(c, &r.Time)
}

func (r *Expire) apply(s *state) {
	g := s.groups[r.Group]
	if g == nil || g.inUse() {
		return
	}
	for name, t := range g.topics {
		for partition, o := range t.offsets {
			if g.expired(o, r.Time) {
				s.removeOffset(g, name, partition)
			}
		}
	}
	if len(g.topics) == 0 {
		delete(s.groups, r.Group)
	}
}

// DropTopic removes every group's offsets in a topic that has been deleted.
type DropTopic struct{ Topic }

func (*DropTopic) kind() kind { return kindDropTopic }

func (r *DropTopic) apply(s *state) {
	for _, g := range s.groups {
		if g.topics[r.Name].id == r.ID {
			s.removeTopic(g, r.Name)
		}
	}
}
