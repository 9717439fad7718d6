package dataapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) offsetForLeaderEpoch(_ context.Context, c wire.Client, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			answer := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			part, err := b.partitionFor(c.Rights, access.Describe, t.Topic, asked.Partition)
			if err == nil {
				answer.LeaderEpoch, answer.EndOffset, err = part.EpochEnd(asked.CurrentLeaderEpoch, asked.LeaderEpoch)
			}
			answer.Partition, answer.ErrorCode = asked.Partition, kafkaerr.Code(err)
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
