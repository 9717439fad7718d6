package group

import (
	"context"

	"github.com/raftwood/raftwood/internal/group/store"
)

// Partitions names some partitions of a topic.
type Partitions = store.Partitions

// Reader reads committed offsets for one request. It sees every commit that
// was answered before it was made, at the cost of one round trip per shard.
type Reader struct {
	coordinator *Coordinator
	confirmed   map[int32]error
}

// NewReader returns a Reader, which is not safe for concurrent use.
func (c *Coordinator) NewReader() *Reader {
	return &Reader{coordinator: c, confirmed: map[int32]error{}}
}

// Offsets returns a group's offsets in the given partitions, once each, with
// -1 where it has none. With nil topics it returns all that the group has.
func (r *Reader) Offsets(ctx context.Context, group string, topics []Partitions) ([]TopicOffsets, error) {
	index, err := r.coordinator.Shard(group)
	if err != nil {
		return nil, err
	}
	s := r.coordinator.shards[index]
	err, known := r.confirmed[index]
	if !known {
		err = s.confirm(ctx)
		r.confirmed[index] = err
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkMetadata(); err != nil {
		return nil, err
	}
	if topics == nil {
		return s.allOffsets(group), nil
	}
	return s.someOffsets(group, topics), nil
}

func (s *shard) confirm(ctx context.Context) error {
	t, err := s.lock()
	if err != nil {
		return err
	}
	t.mu.Unlock()
	if t.lead.Confirm(ctx) != nil {
		return errNotCoordinator
	}
	return nil
}

func (s *shard) allOffsets(group string) []TopicOffsets {
	var found []TopicOffsets
	for _, stored := range s.store.Offsets(group) {
		if !s.topicExists(stored.Topic) {
			continue
		}
		topic := TopicOffsets{Topic: stored.Name}
		for _, o := range stored.Offsets {
			topic.Offsets = append(topic.Offsets, fetched(o))
		}
		found = append(found, topic)
	}
	return found
}

func (s *shard) someOffsets(group string, topics []Partitions) []TopicOffsets {
	type partition struct {
		topic  string
		number int32
	}
	// Four bytes of request could otherwise ask for kilobytes again and again.
	seen := map[partition]bool{}
	found := make([]TopicOffsets, len(topics))
	for i, topic := range topics {
		found[i].Topic = topic.Topic
		for _, number := range topic.Partitions {
			if seen[partition{topic.Topic, number}] {
				continue
			}
			seen[partition{topic.Topic, number}] = true
			o, id, exists := s.store.Offset(group, topic.Topic, number)
			if !exists || !s.topicExists(store.Topic{Name: topic.Topic, ID: id}) {
				o = store.Offset{Partition: number, Offset: -1, LeaderEpoch: -1}
			}
			found[i].Offsets = append(found[i].Offsets, fetched(o))
		}
	}
	return found
}

func fetched(o store.Offset) Offset {
	return Offset{Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata}
}
