package dataapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

type epochEnd = kmsg.OffsetForLeaderEpochResponseTopicPartition

func (b Backend) offsetForLeaderEpoch(ctx context.Context, c wire.Client, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	var lookups storeLookups[epochEnd]
	for _, t := range req.Topics {
		answers := make([]epochEnd, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, asked := range t.Partitions {
			part, err := b.partitionFor(c.Rights, access.Describe, t.Topic, asked.Partition)
			answers[i] = epochEnd{Partition: asked.Partition, ErrorCode: kafkaerr.Code(err), LeaderEpoch: -1, EndOffset: -1}
			find := func() epochEnd {
				epoch, end, err := part.EpochEnd(asked.CurrentLeaderEpoch, asked.LeaderEpoch)
				return epochEnd{Partition: asked.Partition, ErrorCode: kafkaerr.Code(err), LeaderEpoch: epoch, EndOffset: end}
			}
			switch {
			case err != nil:
			case usesStore(part):
				answers[i].ErrorCode = kerr.KafkaStorageError.Code
				lookups.add(&answers[i], find)
			default:
				answers[i] = find()
			}
		}
	}
	lookups.run(ctx, lookupTimeout)
	return resp
}
