// Package groupapi answers Kafka's consumer group requests, a file per API. It
// only translates: the rules are in package group.
package groupapi

import (
	"context"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// Backend is what the handlers need from their broker.
type Backend struct {
	Coordinator *group.Coordinator
	// Locate returns the broker that leads a shard of a coordinator's topic, if one is known to.
	Locate func(topic string, shard int32) (leader controller.Broker, ok bool)
	// TransactionShard returns the shard that holds a transactional id.
	TransactionShard func(transactionalID string) (int32, error)
	// ConfirmOffsets is [group.Transaction.Confirm]. With add it first makes the
	// shard part of the transaction.
	ConfirmOffsets func(ctx context.Context, transactionalID string, producerID int64, epoch int16, shard int32, add bool) (began int64, err error)
	// BeginQueue must succeed before a member hears that it has joined a share group.
	BeginQueue func(ctx context.Context, group string) error
	// SubscribeQueue comes before a member of a share group hears of its partitions.
	SubscribeQueue func(ctx context.Context, rights *access.Rights, group string, joins bool, named []string, assigned *assign.Set)
}

// Register adds the handlers to m.
func Register(m *wire.Mux, b Backend) {
	wire.Handle(m, 0, 6, b.findCoordinator)
	wire.Handle(m, 0, 9, b.joinGroup)
	wire.Handle(m, 0, 5, b.syncGroup)
	wire.Handle(m, 0, 4, b.heartbeat)
	wire.Handle(m, 0, 5, b.leaveGroup)
	wire.Handle(m, 2, 10, b.offsetCommit)
	wire.Handle(m, 1, 10, b.offsetFetch)
	wire.Handle(m, 0, 6, b.describeGroups)
	wire.Handle(m, 0, 5, b.listGroups)
	wire.Handle(m, 0, 3, b.deleteGroups)
	wire.Handle(m, 0, 0, b.offsetDelete)
	wire.Handle(m, 0, 6, b.txnOffsetCommit)
	wire.Handle(m, 0, 1, b.consumerGroupHeartbeat)
	wire.Handle(m, 0, 1, b.consumerGroupDescribe)
	wire.Handle(m, 1, 1, b.shareGroupHeartbeat)
	wire.Handle(m, 1, 1, b.shareGroupDescribe)
}

func identity(memberID string, instanceID *string) classic.Identity {
	return classic.Identity{MemberID: memberID, InstanceID: wire.OrEmpty(instanceID)}
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
