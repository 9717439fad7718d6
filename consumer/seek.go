package consumer

import (
	"context"
	"fmt"
	"slices"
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
		c.move(c.cursors[tp], withoutEpoch(offsets[tp]))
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
