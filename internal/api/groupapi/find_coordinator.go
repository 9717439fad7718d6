package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/internal/wire"
)

const (
	keyGroup       = 0
	keyTransaction = 1
)

func (b Backend) findCoordinator(_ context.Context, _ wire.Client, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	resp := kmsg.NewPtrFindCoordinatorResponse()
	if req.Version < 4 {
		found := b.coordinatorOf(req.CoordinatorType, req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
		return resp
	}
	for _, key := range distinct(req.CoordinatorKeys) {
		resp.Coordinators = append(resp.Coordinators, b.coordinatorOf(req.CoordinatorType, key))
	}
	return resp
}

var (
	errNoLeader = kafkaerr.New(kerr.CoordinatorNotAvailable, "the group's shard is electing a leader")
	// Of the codes that say "give up", this is the one that librdkafka obeys.
	errTransactions = kafkaerr.New(kerr.TransactionalIDAuthorizationFailed, "this broker does not support transactions")
	errKeyType      = kafkaerr.New(kerr.InvalidRequest, "this broker has no coordinators of that type")
)

func (b Backend) coordinatorOf(keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	failed := func(err error) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: -1, Port: -1, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err),
		}
	}
	switch keyType {
	case keyGroup:
	case keyTransaction:
		return failed(errTransactions)
	default:
		return failed(errKeyType)
	}
	shard, err := b.Coordinator.Shard(key)
	if err != nil {
		return failed(err)
	}
	node, host, port, ok := b.Locate(shard)
	if !ok {
		return failed(errNoLeader)
	}
	return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: node, Host: host, Port: port}
}
