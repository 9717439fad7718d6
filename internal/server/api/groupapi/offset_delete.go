package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) offsetDelete(ctx context.Context, c wire.Client, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	topics := make([]group.TopicOffsets, len(req.Topics))
	for i, t := range req.Topics {
		topics[i].Topic = t.Topic
		for _, p := range t.Partitions {
			topics[i].Offsets = append(topics[i].Offsets, group.Offset{Partition: p.Partition})
		}
	}
	resp := kmsg.NewPtrOffsetDeleteResponse()
	if err := b.Coordinator.DeleteOffsets(ctx, req.Group, readable(c.Rights, topics)); err != nil {
		resp.ErrorCode = kafkaerr.Code(err)
		return resp
	}
	for _, t := range topics {
		topic := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, o := range t.Offsets {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{
				Partition: o.Partition, ErrorCode: kafkaerr.Code(o.Err),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
