package shareapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/controller"
	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/internal/queue"
	"github.com/raftwood/raftwood/internal/wire"
)

func (b Backend) alterOffsets(ctx context.Context, _ wire.Client, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterShareGroupOffsetsResponse()
	var seeks []*queue.Seek
	for _, asked := range req.Topics {
		out, unknown := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: asked.Topic}, controller.UnknownTopic(asked.Topic)
		if t, ok := b.Image().Topic(asked.Topic); ok {
			out.TopicID, unknown = t.ID, nil
		}
		for _, p := range asked.Partitions {
			seeks = append(seeks, &queue.Seek{Partition: queue.Partition{Topic: out.TopicID, Index: p.Partition}, Start: p.StartOffset, Err: unknown})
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
