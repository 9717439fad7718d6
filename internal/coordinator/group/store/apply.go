package store

import (
	"fmt"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// Apply carries out an encoded record, and keeps no reference to it. One that
// cannot be decoded gives an error, and changes nothing.
func (s *Store) Apply(data []byte) error {
	record, err := decode(data)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	record.apply(&s.state)
	return nil
}

// snapshot is a format version, and then the records that rebuild the state.
type snapshot struct {
	metadataVersion uint64
	incarnations    int64
	records         [][]byte
}

const snapshotVersion = formats.GroupState

func (s *snapshot) fields(c *coder) {
	integer(c, &s.metadataVersion)
	integer(c, &s.incarnations)
	list(c, &s.records, c.bytes)
}

// Freeze copies the state, and returns a function that encodes the copy. Equal states give
// equal bytes.
func (s *Store) Freeze() func() []byte {
	s.mu.RLock()
	defer s.mu.RUnlock()
	snap := snapshot{metadataVersion: s.metadataVersion, incarnations: s.incarnations}
	var records []Record // they share only members, which are replaced and never changed
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		g := s.groups[id]
		var members Record = &SaveGeneration{Group: id, Time: g.savedAt, Generation: g.generation}
		if g.membership.kind != "" {
			members = &SaveChange{Group: id, Time: g.savedAt, Incarnation: g.membership.incarnation, Change: g.membership.whole()}
		}
		records = append(records, members, &Commit{Group: id, Topics: g.offsets()})
		for _, stage := range g.stages(id) {
			records = append(records, stage)
		}
	}
	return func() []byte {
		snap.records = make([][]byte, len(records))
		for i, r := range records {
			snap.records[i] = Encode(r)
		}
		c := coder{buf: []byte{snapshotVersion}}
		snap.fields(&c)
		return c.buf
	}
}

// Restore replaces the state with a snapshot's; an empty one is the initial
// state. On error nothing changes.
func (s *Store) Restore(data []byte) error {
	var snap snapshot
	if len(data) > 0 {
		if data[0] != snapshotVersion {
			return fmt.Errorf("group snapshot has format version %d, and this broker reads version %d", data[0], snapshotVersion)
		}
		if err := read(data[1:], snap.fields); err != nil {
			return fmt.Errorf("group snapshot: %w", err)
		}
	}
	restored := state{metadataVersion: snap.metadataVersion, incarnations: snap.incarnations}
	for _, data := range snap.records {
		record, err := decode(data)
		if err != nil {
			return fmt.Errorf("group snapshot: %w", err)
		}
		record.apply(&restored)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = restored
	return nil
}

func (s *state) create(group string) *groupState {
	if s.groups == nil {
		s.groups = map[string]*groupState{}
	}
	if s.groups[group] == nil {
		s.groups[group] = &groupState{topics: map[string]topicState{}, staged: map[string]stagedTopic{}}
	}
	return s.groups[group]
}

// putOffset drops the offsets that the group had in an earlier topic of the same name.
func (s *state) putOffset(g *groupState, topic Topic, o Offset) {
	if g.topics[topic.Name].id != topic.ID {
		s.removeTopic(g, topic.Name)
	}
	t, ok := g.topics[topic.Name]
	if !ok {
		t = topicState{id: topic.ID, offsets: map[int32]Offset{}}
		g.topics[topic.Name] = t
		s.offsetBytes += topicOverhead + len(topic.Name)
	}
	if old, ok := t.offsets[o.Partition]; ok {
		s.offsetBytes -= old.size()
	}
	t.offsets[o.Partition] = o
	s.offsetBytes += o.size()
}

func (s *state) removeOffset(g *groupState, topic string, partition int32) {
	offsets := g.topics[topic].offsets
	old, ok := offsets[partition]
	if !ok {
		return
	}
	delete(offsets, partition)
	s.offsetBytes -= old.size()
	if len(offsets) == 0 {
		delete(g.topics, topic)
		s.offsetBytes -= topicOverhead + len(topic)
	}
}

func (s *state) removeTopic(g *groupState, topic string) {
	for partition := range g.topics[topic].offsets {
		s.removeOffset(g, topic, partition)
	}
}
