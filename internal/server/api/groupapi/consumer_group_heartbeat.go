package groupapi

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) consumerGroupHeartbeat(ctx context.Context, client wire.Client, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	r := managed.Request{
		MemberID: req.MemberID, InstanceID: wire.OrEmpty(req.InstanceID), Epoch: req.MemberEpoch, ClientID: client.ID, ClientHost: client.Host,
		RackID: req.RackID, Topics: req.SubscribedTopicNames, Pattern: req.SubscribedTopicRegex, Assignor: req.ServerAssignor,
	}
	if req.Version == 0 && r.MemberID == "" && r.Epoch == managed.JoinEpoch { // from version 1, members choose their own id
		r.MemberID = uuid.NewString()
	}
	if req.RebalanceTimeoutMillis >= 0 {
		r.RebalanceTimeout = new(time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond)
	}
	if req.Topics != nil {
		var owned []assign.Partition
		for _, t := range req.Topics {
			for _, number := range t.Partitions {
				owned = append(owned, assign.Partition{Topic: t.TopicID, Number: number})
			}
		}
		r.Owned = new(assign.NewSet(owned))
	}
	reply, err := b.managedHeartbeat(ctx, client.Rights, managed.Consumer, req.Group, r)

	resp := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
		return resp
	}
	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &r.MemberID, reply.Epoch, int32(reply.Interval.Milliseconds())
	if reply.Assignment != nil {
		resp.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, t := range reply.Assignment.ByTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.ID, Partitions: t.Numbers})
		}
	}
	return resp
}
