package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) shareGroupHeartbeat(ctx context.Context, client wire.Client, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	reply, err := b.managedHeartbeat(ctx, client.Rights, managed.Share, req.GroupID, managed.Request{
		MemberID: req.MemberID, Epoch: req.MemberEpoch, ClientID: client.ID, ClientHost: client.Host,
		RackID: req.RackID, Topics: req.SubscribedTopicNames,
	})
	if err == nil && req.MemberEpoch == managed.JoinEpoch {
		err = b.BeginQueue(ctx, req.GroupID)
	}
	if err == nil && req.MemberEpoch >= managed.JoinEpoch {
		b.SubscribeQueue(ctx, client.Rights, req.GroupID, req.MemberEpoch == managed.JoinEpoch, req.SubscribedTopicNames, reply.Assignment)
	}
	resp := kmsg.NewPtrShareGroupHeartbeatResponse()
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
		return resp
	}
	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &req.MemberID, reply.Epoch, int32(reply.Interval.Milliseconds())
	if reply.Assignment != nil {
		resp.Assignment = new(kmsg.ShareGroupHeartbeatResponseAssignment)
		for _, t := range reply.Assignment.ByTopic() {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: t.ID, Partitions: t.Numbers})
		}
	}
	return resp
}
