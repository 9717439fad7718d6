package dataapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

// Timestamps with a meaning of their own.
const (
	latest                = -1
	earliest              = -2
	maxTime               = -3
	earliestLocal         = -4
	latestTiered          = tiermsg.LatestTiered
	earliestPendingUpload = -6
)

var firstVersionWith = map[int64]int16{latest: 1, earliest: 1, maxTime: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// debuggingReplica is the replica id with which a tool asks Kafka for an end that consumers cannot see yet.
const debuggingReplica = -2

// listOffsetsTimeout is the first version of ListOffsets with a timeout.
const listOffsetsTimeout = 10

var notFound = partition.Found{Offset: -1, Time: -1, Epoch: -1}

type listedOffset = kmsg.ListOffsetsResponseTopicPartition

func (b Backend) listOffsets(ctx context.Context, c wire.Client, req *kmsg.ListOffsetsRequest) kmsg.Response {
	// Refusing repeats, as Kafka does, also bounds the batches that one request can have decompressed.
	mentions := make(map[topicPartition]int)
	for _, t := range req.Topics {
		for _, asked := range t.Partitions {
			mentions[topicPartition{t.Topic, asked.Partition}]++
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	var lookups storeLookups[listedOffset]
	for _, t := range req.Topics {
		answers := make([]listedOffset, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, asked := range t.Partitions {
			if mentions[topicPartition{t.Topic, asked.Partition}] > 1 {
				answers[i] = listed(asked.Partition, notFound, kerr.InvalidRequest)
				continue
			}
			part, err := b.shown(c, access.Describe, t.Topic, asked.Partition)
			if err != nil {
				answers[i] = listed(asked.Partition, notFound, err)
				continue
			}
			find := func() listedOffset {
				found, err := findOffset(req, part, asked)
				return listed(asked.Partition, found, err)
			}
			if (asked.Timestamp >= 0 || asked.Timestamp == maxTime) && usesStore(part) {
				answers[i] = listed(asked.Partition, notFound, kerr.RequestTimedOut)
				lookups.add(&answers[i], find)
			} else if answers[i] = find(); asked.Timestamp == latestTiered && part != nil && answers[i].ErrorCode == 0 {
				b.describeTiered(c, t.Topic, &answers[i])
			}
		}
	}
	limit := lookupTimeout
	if req.Version >= listOffsetsTimeout {
		limit = timeout(req.TimeoutMillis)
	}
	lookups.run(ctx, limit)
	return resp
}

func listed(index int32, found partition.Found, err error) listedOffset {
	if err != nil {
		found = notFound
	}
	return listedOffset{Partition: index, ErrorCode: kafkaerr.Code(err), Offset: found.Offset, Timestamp: found.Time, LeaderEpoch: found.Epoch}
}

// describeTiered adds what Raftwood's own tools show of a tiered partition.
func (b Backend) describeTiered(c wire.Client, topic string, answer *listedOffset) {
	if b.Tiered == nil {
		return
	}
	if p, ok := b.Tiered(topic, answer.Partition); ok {
		if p.Problem != "" && c.Rights.Restricted() { // the reason may name the store
			p.Problem = "uploads or reads are stuck: 'raftwood cluster status' says why"
		}
		p.Put(&answer.UnknownTags)
	}
}

// findOffset takes a nil partition for one that must look empty.
func findOffset(req *kmsg.ListOffsetsRequest, part *partition.Partition, asked kmsg.ListOffsetsRequestTopicPartition) (_ partition.Found, err error) {
	ms := asked.Timestamp
	if since, known := firstVersionWith[ms]; ms < 0 && (!known || req.Version < since) {
		return partition.Found{}, kerr.UnsupportedVersion
	}
	if part == nil {
		if ms == earliest || ms == earliestLocal || ms == latest {
			return partition.Found{Offset: 0, Time: -1, Epoch: -1}, nil
		}
		return notFound, nil
	}
	found := notFound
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
	case ms == earliestLocal:
		found = partition.Found{Offset: max(offsets.Start, min(part.LocalStart(), offsets.HighWatermark)), Time: -1, Epoch: offsets.Epoch}
	case ms == latestTiered, ms == earliestPendingUpload:
		if tieredEnd := part.TierStatus().End; tieredEnd > offsets.Start {
			if found.Offset = tieredEnd; ms == latestTiered {
				found.Offset--
			}
		}
	case found.Offset >= end:
		found = notFound
	}
	return found, err
}
