package consumer

import (
	"context"
	"fmt"
	"maps"
	"time"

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

// starts returns where to read partitions that have no committed offset. One that
// was made after New is read whole, since all its records came after Config.Start.
func (c *Consumer) starts(ctx context.Context, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	byStart := map[Position][]TopicPartition{}
	for _, tp := range partitions {
		pos := c.cfg.Start
		if t := c.atStart[tp.Topic]; tp.Partition >= t.Partitions || c.topics.Contradicts(tp.Topic, t.ID) {
			pos = Oldest()
		}
		byStart[pos] = append(byStart[pos], tp)
	}
	starts := map[TopicPartition]int64{}
	for pos, partitions := range byStart {
		offsets, err := c.resolve(ctx, pos, partitions)
		if err != nil {
			return nil, err
		}
		maps.Copy(starts, offsets)
	}
	return starts, nil
}

// resolve returns the offset of pos in each partition.
func (c *Consumer) resolve(ctx context.Context, pos Position, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	if len(partitions) == 0 {
		return map[TopicPartition]int64{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	if pos.kind == atOldest {
		return c.listOffsets(ctx, client.ListOldest, partitions)
	}
	// The end comes first, so that a record written between the two lookups
	// is not skipped.
	offsets, err := c.listOffsets(ctx, client.ListEnd, partitions)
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

func (c *Consumer) logs() client.Logs {
	return client.Logs{To: &c.client, Uncommitted: c.cfg.ReadUncommitted}
}

func (c *Consumer) listOffsets(ctx context.Context, timestamp int64, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	listed, err := c.logs().Offsets(ctx, timestamp, byTopic(partitions))
	if err != nil {
		return nil, err
	}
	offsets := make(map[TopicPartition]int64, len(partitions))
	for _, tp := range partitions {
		offsets[tp] = listed[tp.Topic][tp.Partition]
	}
	return offsets, nil
}
