package dataapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// describeProducers answers a repeated partition once, which bounds the response.
func (b Backend) describeProducers(_ context.Context, c wire.Client, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeProducersResponse()
	seen := map[topicPartition]bool{}
	for _, t := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			if key := (topicPartition{t.Topic, index}); !seen[key] {
				seen[key] = true
				active, err := b.producersOf(c.Rights, key)
				topic.Partitions = append(topic.Partitions, kmsg.DescribeProducersResponseTopicPartition{
					Partition: index, ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err), ActiveProducers: active,
				})
			}
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (b Backend) producersOf(rights *access.Rights, key topicPartition) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer, err error) {
	part, err := b.partitionFor(rights, access.Read, key.topic, key.partition)
	if isInternal(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, p := range part.Producers() {
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastWrite.UnixMilli(),
			CoordinatorEpoch: -1, CurrentTxnStartOffset: p.TransactionStart,
		})
	}
	return active, nil
}
