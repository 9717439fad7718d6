package shareapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

var errCannotOpen = kafkaerr.New(kerr.InvalidShareSessionEpoch, "only ShareFetch opens a session")

func (b Backend) shareAcknowledge(ctx context.Context, c wire.Client, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	resp := kmsg.NewPtrShareAcknowledgeResponse()
	session, err := (*queue.Session)(nil), errCannotOpen
	if req.ShareSessionEpoch != queue.OpenEpoch {
		session, err = b.Queues.Session(ctx, c.Rights, wire.OrEmpty(req.GroupID), wire.OrEmpty(req.MemberID), req.ShareSessionEpoch, false)
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
		return resp
	}
	var acks []queue.Acks
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			a := queue.Acks{Partition: queue.Partition{Topic: t.TopicID, Index: p.Partition}}
			for _, batch := range p.AcknowledgementBatches {
				a.Acks = append(a.Acks, ack(kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch(batch)))
			}
			acks = append(acks, a)
		}
	}
	session.Acknowledge(acks, req.IsRenewAck)
	if req.ShareSessionEpoch == queue.CloseEpoch {
		session.Close()
	}

	resp.AcquisitionLockTimeoutMillis = int32(session.Lock().Milliseconds())
	var leaders []controller.Broker
	for _, t := range req.Topics {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: t.TopicID}
		for _, a := range acks[:len(t.Partitions)] {
			out := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: a.Index, ErrorCode: kafkaerr.Code(a.Err), ErrorMessage: kafkaerr.Message(a.Err)}
			out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = b.redirect(a.Err, c.Listener, a.Partition, &leaders)
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics, acks = append(resp.Topics, topic), acks[len(t.Partitions):]
	}
	for _, l := range leaders {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: l.ID, Host: l.Host, Port: l.Port, Rack: l.RackOrNull()})
	}
	return resp
}
