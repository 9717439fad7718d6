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
	latest                = -1
	earliest              = -2
	maxTime               = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

var firstVersionWith = map[int64]int16{latest: 1, earliest: 1, maxTime: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// debuggingReplica is the replica id with which a tool asks Kafka for an end that consumers cannot see yet.
const debuggingReplica = -2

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

// findOffset ignores the request's timeout, which limits only reads from remote storage.
func (b Backend) findOffset(c wire.Client, req *kmsg.ListOffsetsRequest, topic string, asked kmsg.ListOffsetsRequestTopicPartition) (partition.Found, error) {
	part, err := b.shown(c, access.Describe, topic, asked.Partition)
	if err != nil {
		return partition.Found{}, err
	}
	ms := asked.Timestamp
	if since, known := firstVersionWith[ms]; ms < 0 && (!known || req.Version < since) {
		return partition.Found{}, kerr.UnsupportedVersion
	}
	if ms == earliestLocal { // every record is local
		ms = earliest
	}
	if part == nil {
		if ms == earliest || ms == latest {
			return partition.Found{Offset: 0, Time: -1, Epoch: -1}, nil
		}
		return notFound, nil
	}
	found := notFound // which is the answer about remote storage
	switch {
	case ms >= 0:
		found, err = part.FindTime(asked.CurrentLeaderEpoch, ms)
	case ms == maxTime:
		found, err = part.FindMaxTime(asked.CurrentLeaderEpoch)
	}
	if err != nil {
		return found, err
	}
	offsets, err := part.Offsets(asked.CurrentLeaderEpoch)
	end := offsets.HighWatermark
	if req.IsolationLevel == readCommitted {
		end = offsets.LastStable
	} else if req.ReplicaID == debuggingReplica && ms == latest && err == nil {
		end, err = part.UndelayedEnd(asked.CurrentLeaderEpoch)
	}
	switch {
	case ms == earliest:
		found = partition.Found{Offset: offsets.Start, Time: -1, Epoch: offsets.Epoch}
	case ms == latest:
		found = partition.Found{Offset: end, Time: -1, Epoch: offsets.Epoch}
	case found.Offset >= end:
		found = notFound
	}
	return found, err
}
