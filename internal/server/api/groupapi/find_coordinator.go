package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

const (
	keyGroup       = 0
	keyTransaction = 1
)

func (b Backend) findCoordinator(_ context.Context, c wire.Client, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	resp := kmsg.NewPtrFindCoordinatorResponse()
	if req.Version < 4 {
		found := b.coordinatorOf(c, req.CoordinatorType, req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
		return resp
	}
	for _, key := range wire.Distinct(req.CoordinatorKeys) {
		resp.Coordinators = append(resp.Coordinators, b.coordinatorOf(c, req.CoordinatorType, key))
	}
	return resp
}

var errKeyType = kafkaerr.New(kerr.InvalidRequest, "this broker has no coordinators of that type")

func (b Backend) coordinatorOf(c wire.Client, keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	leader, err := controller.Broker{}, errKeyType
	switch keyType {
	case keyGroup:
		if err = c.Rights.Check(access.Describe, access.Group, key); err == nil {
			leader, err = b.shardLeader("group", key, controller.GroupsTopic, b.Coordinator.Shard)
		}
	case keyTransaction:
		if err = c.Rights.Check(access.Describe, access.TransactionalID, key); err == nil {
			leader, err = b.shardLeader("transactional id", key, controller.TransactionsTopic, b.TransactionShard)
		}
	}
	leader, reached := leader.On(c.Listener)
	if err == nil && !reached {
		err = kafkaerr.New(kerr.CoordinatorNotAvailable, "the coordinator, broker %d, lacks the listener %s", leader.ID, c.Listener)
	}
	if err != nil {
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: -1, Port: -1, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err),
		}
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: leader.ID, Host: leader.Host, Port: leader.Port}
}

// shardLeader finds the leader of the shard of topic that holds key. kind names the key in errors.
func (b Backend) shardLeader(kind, key, topic string, shardOf func(string) (int32, error)) (controller.Broker, error) {
	shard, err := shardOf(key)
	if err != nil {
		return controller.Broker{}, err
	}
	leader, ok := b.Locate(topic, shard)
	if !ok {
		err = kafkaerr.New(kerr.CoordinatorNotAvailable, "the %s's shard is electing a leader", kind)
	}
	return leader, err
}
