// Package shareapi answers the requests with which share groups take records
// and acknowledge them, and those for their offsets. It only translates: the
// rules are in package queue.
package shareapi

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/dataapi"
)

// Backend is what the handlers need from their broker.
type Backend struct {
	Queues *queue.Manager
	Image  func() *controller.Image
	Leader func(topic string, partition int32) (leader dataapi.Leader, known bool)
}

// Register adds the handlers to m.
func Register(m *wire.Mux, b Backend) {
	wire.Handle(m, 1, 2, b.shareFetch)
	wire.Handle(m, 1, 2, b.shareAcknowledge)
	wire.Handle(m, 0, 1, b.describeOffsets)
	wire.Handle(m, 0, 0, b.alterOffsets)
	wire.Handle(m, 0, 0, b.deleteOffsets)
	wire.Handle(m, 0, 0, b.redrive)
	m.Feature("share.version", 1)
}

// redirect returns the id and epoch of the leader to which an error should point its client, or -1
// for both. It adds that broker to listed.
func (b Backend) redirect(err error, listener string, p queue.Partition, listed *[]controller.Broker) (id, epoch int32) {
	if !errors.Is(err, kerr.NotLeaderForPartition) && !errors.Is(err, kerr.FencedLeaderEpoch) {
		return -1, -1
	}
	t, ok := b.Image().TopicByID(p.Topic)
	if !ok {
		return -1, -1
	}
	leader, ok := b.Leader(t.Name, p.Index)
	if ok {
		leader.Broker, ok = leader.On(listener)
	}
	if !ok || leader.ID == b.Queues.Host.ID() {
		return -1, -1
	}
	if !slices.Contains(*listed, leader.Broker) {
		*listed = append(*listed, leader.Broker)
	}
	return leader.ID, leader.Epoch
}

func ack(b kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch) window.Ack {
	return window.Ack{
		Span: window.Span{First: b.FirstOffset, Last: b.LastOffset}, Verdicts: b.AcknowledgeTypes,
		Stage: queuemsg.StageOf(&b.UnknownTags), Failure: queuemsg.FailureOf(&b.UnknownTags),
	}
}
