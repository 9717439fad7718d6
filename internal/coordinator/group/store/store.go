// Package store is the replicated state of one shard of groups: their committed
// offsets and stored generations, and the records that change them. Applying a
// record depends on nothing but the record and the state, so replicas agree.
package store

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
)

// Offset is a group's committed position in one partition.
type Offset struct {
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	Time        int64 // of the commit, Unix ms
	// Retention is how many ms the offset lasts after both its commit and the
	// departure of the group's last member. It is Forever unless the client asked.
	Retention int64
}

// Topic names a topic. One that is deleted and made again has a new ID.
type Topic struct {
	Name string
	ID   [16]byte
}

// TopicOffsets is some of a group's offsets in one topic.
type TopicOffsets struct {
	Topic
	Offsets []Offset
}

// What a topic and an offset cost in memory beyond their own bytes.
const (
	topicOverhead  = 512
	offsetOverhead = 96
)

type topicState struct {
	id      [16]byte
	offsets map[int32]Offset
}

type groupState struct {
	generation classic.Generation
	membership membership
	savedAt    int64 // Unix ms
	topics     map[string]topicState
	staged     map[string]stagedTopic
}

// Store is safe for concurrent use. Its zero value is the initial state.
type Store struct {
	mu sync.RWMutex
	state
}

type state struct {
	groups          map[string]*groupState
	staging         map[int64]map[*groupState]int // how many offsets each producer has staged, and where
	offsetBytes     int
	metadataVersion uint64
	incarnations    int64 // the last incarnation given to a managed group
}

// MetadataVersion returns the highest that any Commit has carried. Cluster
// metadata at least that new knows every topic here, unless it was deleted.
func (s *Store) MetadataVersion() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.metadataVersion
}

// Len returns the number of groups.
func (s *Store) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.groups)
}

// Generation returns a group's stored generation, which is zero if it has only
// ever committed offsets.
func (s *Store) Generation(group string) (generation classic.Generation, exists bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if g := s.groups[group]; g != nil {
		return g.generation, true
	}
	return classic.Generation{}, false
}

// Generations returns every group's stored generation.
func (s *Store) Generations() map[string]classic.Generation {
	s.mu.RLock()
	defer s.mu.RUnlock()
	generations := make(map[string]classic.Generation, len(s.groups))
	for id, g := range s.groups {
		generations[id] = g.generation
	}
	return generations
}

// Offset returns one offset, and the id of the topic it was committed for.
func (s *Store) Offset(group, topic string, partition int32) (offset Offset, topicID [16]byte, exists bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.topic(group, topic)
	offset, exists = t.offsets[partition]
	return offset, t.id, exists
}

// Offsets returns all of a group's offsets, by topic name and then partition.
func (s *Store) Offsets(group string) []TopicOffsets {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if g := s.groups[group]; g != nil {
		return g.offsets()
	}
	return nil
}

// Topics returns the topics in which any group has offsets.
func (s *Store) Topics() []Topic {
	s.mu.RLock()
	defer s.mu.RUnlock()
	topics := map[Topic]struct{}{}
	for _, g := range s.groups {
		for name, t := range g.topics {
			topics[Topic{name, t.id}] = struct{}{}
		}
	}
	return slices.Collect(maps.Keys(topics))
}

// Fits reports whether c would keep the memory that offsets take within limit,
// or at least not add to it.
func (s *Store) Fits(c *Commit, limit int) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	growth := 0
	for _, t := range c.Topics {
		stored := s.topic(c.Group, t.Name)
		if stored.offsets == nil {
			growth += topicOverhead + len(t.Name)
		}
		for _, o := range t.Offsets {
			// Savings are not counted, since a repeated partition would count twice.
			if old, ok := stored.offsets[o.Partition]; ok {
				growth += max(o.size()-old.size(), 0)
			} else {
				growth += o.size()
			}
		}
	}
	return growth == 0 || s.offsetBytes+growth <= limit
}

func (o *Offset) size() int { return offsetOverhead + len(o.Metadata) }

func (s *state) topic(group, topic string) topicState {
	if g := s.groups[group]; g != nil {
		return g.topics[topic]
	}
	return topicState{}
}

func (g *groupState) offsets() []TopicOffsets {
	var topics []TopicOffsets
	for _, name := range slices.Sorted(maps.Keys(g.topics)) {
		t := g.topics[name]
		offsets := slices.SortedFunc(maps.Values(t.offsets), func(a, b Offset) int { return cmp.Compare(a.Partition, b.Partition) })
		topics = append(topics, TopicOffsets{Topic{name, t.id}, offsets})
	}
	return topics
}
