package dataapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

// Timestamps with a meaning of their own.
const (
	latest   = -1
	earliest = -2
	maxTime  = -3

	listOffsetsMaxTime = 7 // the first version with maxTime
)

var notFound = partition.Found{Offset: -1, Time: -1, Epoch: -1}

func (b Backend) listOffsets(_ context.Context, c wire.Client, req *kmsg.ListOffsetsRequest) kmsg.Response {
	// Refusing repeats, as Kafka does, also bounds the batches that one request can have decompressed.
	mentions := make(map[topicPartition]int)
	for _, t := range req.Topics {
		for _, asked := range t.Partitions {
			mentions[topicPartition{t.Topic, asked.Partition}]++
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			answer := kmsg.NewListOffsetsResponseTopicPartition()
			answer.Partition = asked.Partition
			if mentions[topicPartition{t.Topic, asked.Partition}] > 1 {
				answer.ErrorCode = kerr.InvalidRequest.Code
			} else if found, err := b.findOffset(c, req, t.Topic, asked); err != nil {
				answer.ErrorCode = kafkaerr.Code(err)
			} else {
				answer.Offset, answer.Timestamp, answer.LeaderEpoch = found.Offset, found.Time, found.Epoch
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (b Backend) findOffset(c wire.Client, req *kmsg.ListOffsetsRequest, topic string, asked kmsg.ListOffsetsRequestTopicPartition) (partition.Found, error) {
	part, err := b.shown(c, access.Describe, topic, asked.Partition)
	if err != nil {
		return partition.Found{}, err
	}
	if part == nil {
		if asked.Timestamp == earliest || asked.Timestamp == latest {
			return partition.Found{Offset: 0, Time: -1, Epoch: -1}, nil
		}
		return notFound, nil
	}
	var found partition.Found
	switch ms := asked.Timestamp; {
	case ms >= 0:
		found, err = part.FindTime(asked.CurrentLeaderEpoch, ms)
	case ms == maxTime && req.Version >= listOffsetsMaxTime:
		found, err = part.FindMaxTime(asked.CurrentLeaderEpoch)
	case ms != latest && ms != earliest:
		return partition.Found{}, kerr.UnsupportedVersion
	}
	if err != nil {
		return found, err
	}
	offsets, err := part.Offsets(asked.CurrentLeaderEpoch)
	end := offsets.HighWatermark
	if req.IsolationLevel == readCommitted {
		end = offsets.LastStable
	}
	switch {
	case asked.Timestamp == earliest:
		found = partition.Found{Offset: offsets.Start, Time: -1, Epoch: offsets.Epoch}
	case asked.Timestamp == latest:
		found = partition.Found{Offset: end, Time: -1, Epoch: offsets.Epoch}
	case found.Offset >= end:
		found = notFound
	}
	return found, err
}
