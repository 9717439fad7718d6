package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
)

// Position is a place in a partition. The zero value is Oldest.
type Position struct {
	kind  positionKind
	value int64 // an offset, or Unix milliseconds
}

type positionKind uint8

const (
	atOldest positionKind = iota
	atEnd
	atOffset
	atTime
)

// Oldest is the start of a partition: the oldest record that it still holds.
func Oldest() Position { return Position{} }

// End is just after the newest record of a partition that the consumer may read.
func End() Position { return Position{kind: atEnd} }

// AtOffset is the given offset, or End if it lies beyond. If it has been
// deleted, the consumer reports a MissedError.
func AtOffset(offset int64) Position { return Position{atOffset, offset} }

// AtTime is the first record with a timestamp at or after t, or End if there
// is none.
func AtTime(t time.Time) Position { return Position{atTime, max(t.UnixMilli(), 0)} }

func (p Position) validate() error {
	if p.value < 0 {
		return fmt.Errorf("offset %d is negative", p.value)
	}
	return nil
}

// The timestamps by which ListOffsets names a partition's two ends.
const (
	listOldest = -2
	listEnd    = -1
)

// resolve returns the offset of pos in each partition.
func (c *Consumer) resolve(ctx context.Context, pos Position, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	if len(partitions) == 0 {
		return map[TopicPartition]int64{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	if pos.kind == atOldest {
		return c.listOffsets(ctx, listOldest, partitions)
	}
	// The end comes first, so that a record written between the two lookups
	// is not skipped.
	offsets, err := c.listOffsets(ctx, listEnd, partitions)
	if err != nil {
		return nil, err
	}
	switch pos.kind {
	case atOffset:
		for tp, end := range offsets {
			offsets[tp] = min(pos.value, end)
		}
	case atTime:
		found, err := c.listOffsets(ctx, pos.value, partitions)
		if err != nil {
			return nil, err
		}
		for tp, offset := range found {
			if offset >= 0 {
				offsets[tp] = offset
			}
		}
	}
	return offsets, nil
}

func (c *Consumer) listOffsets(ctx context.Context, timestamp int64, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	offsets := make(map[TopicPartition]int64, len(partitions))
	err := client.Retry(ctx, client.Transient, func() error {
		resp, err := c.listOffsetsRequest(timestamp, partitions).RequestWith(ctx, c.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				tp := TopicPartition{t.Topic, p.Partition}
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return fmt.Errorf("%v: %w", tp, err)
				}
				offsets[tp] = p.Offset
			}
		}
		for _, tp := range partitions {
			if _, ok := offsets[tp]; !ok {
				return fmt.Errorf("the broker's answer leaves out %v", tp)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("look up offsets: %w", err)
	}
	return offsets, nil
}

func (c *Consumer) listOffsetsRequest(timestamp int64, partitions []TopicPartition) *kmsg.ListOffsetsRequest {
	req := kmsg.NewPtrListOffsetsRequest()
	if !c.cfg.ReadUncommitted {
		req.IsolationLevel = 1
	}
	for topic, numbers := range byTopic(partitions) {
		t := kmsg.NewListOffsetsRequestTopic()
		t.Topic = topic
		for _, number := range numbers {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = number, timestamp
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	return req
}
