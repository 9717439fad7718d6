package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps by which ListOffsets names a partition's two ends.
const (
	ListOldest = -2
	ListEnd    = -1
)

// NoEpoch is the leader epoch of a position that follows no known record.
const NoEpoch = -1

// beyondEndGrace outlasts the time for which a deposed leader can still answer.
const beyondEndGrace = 3 * time.Second

// ByPartition is the shape in which kgo takes a value for each partition.
type ByPartition[V any] map[string]map[int32]V

// Set stores a partition's value.
func (b ByPartition[V]) Set(topic string, partition int32, v V) {
	if b[topic] == nil {
		b[topic] = map[int32]V{}
	}
	b[topic][partition] = v
}

// Logs asks the leaders of partitions about their offsets.
type Logs struct {
	To          kmsg.Requestor // a kgo client, which finds the leaders
	Uncommitted bool           // or else a log ends at its last stable offset
}

// Offsets returns each partition's offset for a timestamp, ListOldest or ListEnd.
func (l Logs) Offsets(ctx context.Context, timestamp int64, partitions map[string][]int32) (ByPartition[int64], error) {
	req := kmsg.NewPtrListOffsetsRequest()
	if !l.Uncommitted {
		req.IsolationLevel = 1
	}
	for topic, numbers := range partitions {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, number := range numbers {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = number, timestamp
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	offsets := ByPartition[int64]{}
	err := Retry(ctx, Transient, func() error {
		resp, err := new(*req).RequestWith(ctx, l.To)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return fmt.Errorf("%s-%d: %w", t.Topic, p.Partition, err)
				}
				offsets.Set(t.Topic, p.Partition, p.Offset)
			}
		}
		for topic, numbers := range partitions {
			for _, number := range numbers {
				if _, ok := offsets[topic][number]; !ok {
					return fmt.Errorf("the broker's answer leaves out %s-%d", topic, number)
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("look up offsets: %w", err)
	}
	return offsets, nil
}

// epochEnd returns where the log's last epoch up to the given one ends. The
// offset is negative if the leader does not know.
func (l Logs) epochEnd(ctx context.Context, topic string, partition, epoch int32) (end kgo.EpochOffset, err error) {
	end = kgo.EpochOffset{Epoch: NoEpoch, Offset: -1}
	// No Raft term is 0. It is what a tool commits when it leaves the epoch out.
	if epoch <= 0 {
		return end, nil
	}
	asked := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	asked.Partition, asked.LeaderEpoch = partition, epoch
	err = Retry(ctx, Transient, func() error {
		req := kmsg.NewPtrOffsetForLeaderEpochRequest()
		req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{asked}}}
		resp, err := req.RequestWith(ctx, l.To)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return fmt.Errorf("the broker's answer leaves out %s-%d", topic, partition)
		}
		p := resp.Topics[0].Partitions[0]
		end = kgo.EpochOffset{Epoch: p.LeaderEpoch, Offset: p.EndOffset}
		return kerr.ErrorForCode(p.ErrorCode)
	})
	if err != nil {
		return end, fmt.Errorf("look up the end of leader epoch %d in %s-%d: %w", epoch, topic, partition, err)
	}
	return end, nil
}

// Stranded reports whether a fetch's error calls for Relocate.
func Stranded(err error) bool {
	return errors.Is(err, kerr.OffsetOutOfRange) || errors.As(err, new(*kgo.ErrDataLoss))
}

// Relocate returns where a reader goes on whose position a fetch has called into
// question. That is a later offset if records were deleted before it read them, an
// earlier one if the log has lost records that it read, and otherwise the same.
//
// With no epoch to go by, a position beyond the end moves to the end, but only
// once it has stayed there for a while. beyondSince keeps that time between
// calls, and the caller zeroes it whenever the position changes.
func (l Logs) Relocate(ctx context.Context, topic string, partition int32, at kgo.EpochOffset, beyondSince *time.Time) (kgo.EpochOffset, error) {
	since := *beyondSince
	*beyondSince = time.Time{}
	one := map[string][]int32{topic: {partition}}
	starts, err := l.Offsets(ctx, ListOldest, one)
	if err != nil {
		return at, err
	}
	oldest := kgo.EpochOffset{Epoch: NoEpoch, Offset: starts[topic][partition]}
	if at.Offset < oldest.Offset {
		return oldest, nil
	}
	switch end, err := l.epochEnd(ctx, topic, partition, at.Epoch); {
	case err != nil || end.Offset >= at.Offset:
		return at, err
	case end.Offset > oldest.Offset:
		return end, nil
	case end.Offset >= 0:
		return oldest, nil
	}
	at.Epoch = NoEpoch
	ends, err := Logs{l.To, true}.Offsets(ctx, ListEnd, one)
	if err != nil || ends[topic][partition] >= at.Offset {
		return at, err
	}
	if since.IsZero() {
		since = time.Now()
	}
	if time.Since(since) < beyondEndGrace {
		*beyondSince = since
		time.Sleep(minBackoff) // kgo fetches again at once
		return at, nil
	}
	if ends, err = l.Offsets(ctx, ListEnd, one); err == nil {
		at.Offset = min(at.Offset, ends[topic][partition])
	}
	return at, err
}
