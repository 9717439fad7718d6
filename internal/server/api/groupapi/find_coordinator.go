package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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
		found := b.coordinatorOf(c.Rights, req.CoordinatorType, req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
		return resp
	}
	for _, key := range distinct(req.CoordinatorKeys) {
		resp.Coordinators = append(resp.Coordinators, b.coordinatorOf(c.Rights, req.CoordinatorType, key))
	}
	return resp
}

var (
	errNoLeader = kafkaerr.New(kerr.CoordinatorNotAvailable, "the group's shard is electing a leader")
	errKeyType  = kafkaerr.New(kerr.InvalidRequest, "this broker has no coordinators of that type")
)

func (b Backend) coordinatorOf(rights *access.Rights, keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	found, err := kmsg.FindCoordinatorResponseCoordinator{Key: key}, errKeyType
	switch keyType {
	case keyGroup:
		if err = rights.Check(access.Describe, access.Group, key); err == nil {
			found.NodeID, found.Host, found.Port, err = b.locateGroup(key)
		}
	case keyTransaction:
		if err = rights.Check(access.Describe, access.TransactionalID, key); err == nil {
			found.NodeID, found.Host, found.Port, err = b.LocateTransaction(key)
		}
	}
	if err != nil {
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: -1, Port: -1, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err),
		}
	}
	return found
}

func (b Backend) locateGroup(group string) (node int32, host string, port int32, err error) {
	shard, err := b.Coordinator.Shard(group)
	if err != nil {
		return -1, "", -1, err
	}
	node, host, port, ok := b.Locate(shard)
	if !ok {
		err = errNoLeader
	}
	return node, host, port, err
}
