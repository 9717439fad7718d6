package dataapi

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

// topicRef is a topic as a request gives it: by name, or in later versions by id.
type topicRef struct {
	name string
	id   [16]byte
	byID bool
}

var errUnknownTopicID = kafkaerr.New(kerr.UnknownTopicID, "no topic has that id")

// find returns a topic's name, and the local replica that open gives for that name.
func (b Backend) find(ref topicRef, open func(name string) (*partition.Partition, error)) (name string, part *partition.Partition, err error) {
	if !ref.byID {
		part, err = open(ref.name)
		return ref.name, part, err
	}
	name, ok := b.TopicName(ref.id)
	if ok {
		part, err = open(name)
		_, ok = b.TopicName(ref.id) // or else the replica may belong to a newer topic of the same name
	}
	if !ok {
		return "", nil, errUnknownTopicID
	}
	return name, part, err
}

// Leader is who serves a partition.
type Leader struct {
	controller.Broker
	Epoch int32
}

// redirect returns the leader to which an error should point its client, who
// is thus spared a metadata request. It adds that broker to those listed.
func (b Backend) redirect(err error, listener, topic string, index int32, listed *[]controller.Broker) *Leader {
	if !errors.Is(err, kerr.NotLeaderForPartition) && !errors.Is(err, kerr.FencedLeaderEpoch) {
		return nil
	}
	leader, ok := b.Leader(topic, index)
	if ok {
		leader.Broker, ok = leader.On(listener)
	}
	if !ok {
		return nil
	}
	if !slices.Contains(*listed, leader.Broker) {
		*listed = append(*listed, leader.Broker)
	}
	return &leader
}
