package shareapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) alterOffsets(ctx context.Context, c wire.Client, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterShareGroupOffsetsResponse()
	var seeks []*queue.Seek
	for _, asked := range req.Topics {
		out, refusal := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: asked.Topic}, c.Rights.Check(access.Read, access.Topic, asked.Topic)
		if t, ok := b.Image().Topic(asked.Topic); ok && refusal == nil {
			out.TopicID = t.ID
		} else if refusal == nil {
			refusal = controller.UnknownTopic(asked.Topic)
		}
		for _, p := range asked.Partitions {
			seeks = append(seeks, &queue.Seek{Partition: queue.Partition{Topic: out.TopicID, Index: p.Partition}, Start: p.StartOffset, Err: refusal})
		}
		resp.Topics = append(resp.Topics, out)
	}
	if err := b.Queues.Seek(ctx, req.GroupID, seeks); err != nil {
		resp.ErrorCode, resp.ErrorMessage, resp.Topics = kafkaerr.Code(err), kafkaerr.Message(err), nil
		return resp
	}
	for i, asked := range req.Topics {
		for _, s := range seeks[:len(asked.Partitions)] {
			resp.Topics[i].Partitions = append(resp.Topics[i].Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{
				Partition: s.Index, ErrorCode: kafkaerr.Code(s.Err), ErrorMessage: kafkaerr.Message(s.Err),
			})
		}
		seeks = seeks[len(asked.Partitions):]
	}
	return resp
}
