package consumer

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Seek moves the given partitions, or with none given all that the consumer
// holds, to pos. In a group it first waits for the member's assignment, and the
// next commit stores the new position, even an earlier one.
func (c *Consumer) Seek(ctx context.Context, pos Position, partitions ...TopicPartition) error {
	if err := c.seek(ctx, pos, partitions); err != nil {
		return fmt.Errorf("seek: %w", err)
	}
	return nil
}

func (c *Consumer) seek(ctx context.Context, pos Position, partitions []TopicPartition) error {
	if err := pos.validate(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.await(ctx, func() bool { return c.joined && len(c.arriving) == 0 }); err != nil {
		return fmt.Errorf("wait for an assignment: %w", err)
	}
	if len(partitions) == 0 {
		partitions = c.assignment()
	}
	partitions = slices.Compact(slices.SortedFunc(slices.Values(partitions), comparePartitions))
	if err := c.checkAssigned(partitions); err != nil {
		return err
	}

	c.mu.Unlock()
	offsets, err := c.resolve(ctx, pos, partitions)
	c.mu.Lock()
	if err != nil {
		return err
	}
	if err := c.checkAssigned(partitions); err != nil {
		return err
	}
	for _, tp := range partitions {
		c.move(c.cursors[tp], offsets[tp])
	}
	c.dropStale()
	c.wake()
	return nil
}

func (c *Consumer) checkAssigned(partitions []TopicPartition) error {
	for _, tp := range partitions {
		if c.cursors[tp] == nil {
			return fmt.Errorf("%v is %w", tp, ErrNotAssigned)
		}
	}
	return nil
}

func (c *Consumer) move(cur *cursor, offset int64) {
	cur.next, cur.moved = offset, true
	c.settle(cur)
}

// dropStale forgets the fetched records of partitions that have moved or left.
func (c *Consumer) dropStale() {
	c.fetched = slices.DeleteFunc(c.fetched, func(r *kgo.Record) bool {
		cur := c.cursors[TopicPartition{r.Topic, r.Partition}]
		return cur == nil || cur.moved
	})
}

// applyMoves tells kgo of moved cursors. Only the polling goroutine calls it,
// so no fetch from before a move can be accepted after it.
func (c *Consumer) applyMoves() {
	var moved []TopicPartition
	for tp, cur := range c.cursors {
		if cur.moved {
			cur.moved = false
			moved = append(moved, tp)
		}
	}
	if len(moved) == 0 {
		return
	}
	if !c.cfg.grouped() {
		// SetOffsets would skip a partition that kgo has yet to start on.
		c.client.RemoveConsumePartitions(byTopic(moved))
		c.consumeDirectly(moved)
		return
	}
	offsets := nested[kgo.EpochOffset]{}
	for _, tp := range moved {
		offsets.set(tp, kgo.EpochOffset{Epoch: -1, Offset: c.cursors[tp].next})
	}
	c.client.SetOffsets(offsets)
}

func (c *Consumer) stranded() []TopicPartition {
	var partitions []TopicPartition
	for tp, cur := range c.cursors {
		if cur.stranded {
			partitions = append(partitions, tp)
		}
	}
	return partitions
}

// rescue moves cursors that lie outside their logs to the oldest record, and
// reports it. It unlocks mu while it asks the brokers.
func (c *Consumer) rescue(ctx context.Context, partitions []TopicPartition) error {
	c.mu.Unlock()
	oldest, err := c.resolve(ctx, Oldest(), partitions)
	var ends map[TopicPartition]int64
	if err == nil {
		ends, err = c.resolve(ctx, End(), partitions)
	}
	c.mu.Lock()
	if err != nil {
		return err
	}
	for _, tp := range partitions {
		cur := c.cursors[tp]
		if cur == nil || !cur.stranded {
			continue
		}
		cur.stranded = false
		switch {
		case cur.next < oldest[tp]:
			c.report(&MissedError{Topic: tp.Topic, Partition: tp.Partition, From: cur.next, To: oldest[tp]})
		case cur.moved:
			continue
		default:
			c.report(fmt.Errorf("%v no longer had offset %d (it ends at %d), as when a topic is made again: reading from offset %d",
				tp, cur.next, ends[tp], oldest[tp]))
		}
		c.move(cur, oldest[tp])
	}
	return nil
}
