package group

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Partitions names some partitions of a topic.
type Partitions = store.Partitions

// Reader reads committed offsets for one request. It sees every commit that was acknowledged
// before the Reader was created, at the cost of one quorum round trip per shard.
type Reader struct {
	// RequireStable gives UNSTABLE_OFFSET_COMMIT for each offset that an open transaction may
	// change.
	RequireStable bool

	coordinator *Coordinator
	confirmed   map[int32]error
}

// NewReader returns a Reader, which is not safe for concurrent use.
func (c *Coordinator) NewReader() *Reader {
	return &Reader{coordinator: c, confirmed: map[int32]error{}}
}

// FetchRequest is one group's part of an OffsetFetch request.
type FetchRequest struct {
	Group string
	// MemberID is empty unless a member of a managed group asks, in Epoch.
	MemberID string
	Epoch    int32
	Topics   []Partitions // nil for all in which the group has offsets
}

// Offsets returns a group's offsets in the given partitions, once each, with
// -1 where it has none.
func (r *Reader) Offsets(ctx context.Context, req FetchRequest) ([]TopicOffsets, error) {
	group, topics := req.Group, req.Topics
	index, err := r.coordinator.Shard(group)
	if err != nil {
		return nil, err
	}
	err, known := r.confirmed[index]
	if !known {
		_, err = r.coordinator.shards.Confirm(ctx, index)
		r.confirmed[index] = err
	}
	if err != nil {
		return nil, err
	}
	if err := r.coordinator.checkRestored(topics); err != nil {
		return nil, err
	}
	l, err := r.coordinator.shards.Lock(index)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(l.checkMetadata(), l.checkFetcher(req))
	l.Unlock()
	if err != nil {
		return nil, err
	}
	// Read the pending offsets before the committed ones. In the other order, a transaction that
	// commits between the two reads would be missed by both.
	var unstable map[store.Topic][]int32
	if r.RequireStable {
		unstable = l.store.Unstable(group)
		maps.DeleteFunc(unstable, func(topic store.Topic, _ []int32) bool { return !l.topicExists(topic) })
	}
	if topics == nil {
		topics = l.partitionsOf(group, unstable)
	}
	return l.offsets(group, topics, unstable), nil
}

func (l *leader) checkFetcher(req FetchRequest) error {
	switch kind := l.kind(req.Group); {
	case kind == managed.Share:
		return errNotOfKind(managed.Consumer)
	case kind == "" || req.MemberID == "":
		return nil
	}
	g := l.openManaged(req.Group, managed.Consumer)
	defer l.flushManaged(g)
	return g.AllowFetch(req.MemberID, req.Epoch)
}

// partitionsOf lists, in order, where a group has an offset or may soon have one.
func (l *leader) partitionsOf(group string, unstable map[store.Topic][]int32) []Partitions {
	byName := map[string][]int32{}
	for topic, partitions := range unstable {
		byName[topic.Name] = slices.Clone(partitions)
	}
	for _, stored := range l.store.Offsets(group) {
		if !l.topicExists(stored.Topic) {
			continue
		}
		for _, o := range stored.Offsets {
			byName[stored.Name] = append(byName[stored.Name], o.Partition)
		}
	}
	var topics []Partitions
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		slices.Sort(byName[name])
		topics = append(topics, Partitions{Topic: name, Partitions: byName[name]})
	}
	return topics
}

var errUnstable = kafkaerr.New(kerr.UnstableOffsetCommit, "an open transaction holds an offset for the partition")

func (l *leader) offsets(group string, topics []Partitions, unstable map[store.Topic][]int32) []TopicOffsets {
	type partition struct {
		topic  string
		number int32
	}
	// Skip repeats, or each four bytes of request could ask for kilobytes of response.
	seen := map[partition]bool{}
	found := make([]TopicOffsets, len(topics))
	for i, topic := range topics {
		current, _ := l.cfg.TopicID(topic.Topic, 0)
		found[i].Topic, found[i].ID = topic.Topic, current
		for _, number := range topic.Partitions {
			if seen[partition{topic.Topic, number}] {
				continue
			}
			seen[partition{topic.Topic, number}] = true
			answer := Offset{Partition: number, Offset: -1, LeaderEpoch: -1}
			if _, held := slices.BinarySearch(unstable[store.Topic{Name: topic.Topic, ID: current}], number); held {
				answer.Err = errUnstable
			} else if o, id, exists := l.store.Offset(group, topic.Topic, number); exists && id == current {
				answer.Offset, answer.LeaderEpoch, answer.Metadata = o.Offset, o.LeaderEpoch, o.Metadata
			}
			found[i].Offsets = append(found[i].Offsets, answer)
		}
	}
	return found
}
