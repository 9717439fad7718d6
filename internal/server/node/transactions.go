package node

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/txn"
	"github.com/raftwood/raftwood/internal/coordinator/txn/relay"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// startTransactions comes after startGroups, and before any replica is opened.
func (n *Node) startTransactions() {
	n.relay = &relay.Relay{Host: n.host, Image: n.controller.Image, EndOffsets: n.coordinator.EndTransaction}
	n.relay.Coordinator = txn.NewCoordinator(txn.Config{
		Shards: controller.TransactionsPartitions, Logger: n.logger,
		NextProducerID: n.transactionalProducerID, WriteMarkers: n.relay.WriteMarkers,
		LedElsewhere: n.ledElsewhere(controller.TransactionsTopic),
		Recovering:   func() bool { return n.controller.Image().RecoveryIsLossy() },
		MaxTimeout:   func() time.Duration { return n.controller.Image().Settings().MaxTransactionTimeout },
	})
	n.machines[controller.TransactionsTopic] = n.relay.Coordinator.Machine
	n.onClose(func() error { n.relay.Coordinator.Close(); return nil })
}

func (n *Node) writablePartition(topic string, index int32) (state.Partition, error) {
	if t, ok := n.controller.Image().Topic(topic); ok && t.Internal {
		return state.Partition{}, kafkaerr.New(kerr.TopicAuthorizationFailed, "topic %q is internal", topic)
	}
	return n.relay.Find(topic, index)
}

func (n *Node) offsetsPartition(group string) (state.Partition, error) {
	shard, err := n.coordinator.Shard(group)
	if err != nil {
		return state.Partition{}, err
	}
	return n.relay.Find(controller.GroupsTopic, shard)
}

// confirmOffsets asks a transaction's coordinator whether it includes a shard
// of the groups, or with add has it included. Its errors are those of Relay.Confirm.
func (n *Node) confirmOffsets(ctx context.Context, transactionalID string, producerID int64, epoch int16, shard int32, add bool) (began int64, err error) {
	p, err := n.relay.Find(controller.GroupsTopic, shard)
	if err != nil {
		return 0, err
	}
	return n.relay.Confirm(ctx, txn.Claim{
		ID: transactionalID, Producer: state.Producer{ID: producerID, Epoch: epoch}, Partitions: []state.Partition{p}, Add: add,
	})
}
