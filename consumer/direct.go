package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
)

// discoverInterval is how soon a consumer in no group finds a new topic or
// partition.
const discoverInterval = time.Second

// assign starts reading with no group, and watches Topics until running ends.
func (c *Consumer) assign(ctx, running context.Context) error {
	if err := c.discover(ctx, c.cfg.Start); err != nil {
		return err
	}
	if len(c.cfg.Topics) > 0 {
		c.background.Go(func() { c.discoverLoop(running) })
	}
	return nil
}

// discoverLoop reads partitions that appear later from their first record,
// since all their records came after the consumer's start.
func (c *Consumer) discoverLoop(running context.Context) {
	ticker := time.NewTicker(discoverInterval)
	defer ticker.Stop()
	for {
		select {
		case <-running.Done():
			return
		case <-ticker.C:
			// The next tick tries again, and polls report an unreachable cluster.
			_ = c.discover(running, Oldest())
		}
	}
}

// discover starts reading, at pos, the wanted partitions that have no cursor.
func (c *Consumer) discover(ctx context.Context, pos Position) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	wanted, err := c.wanted(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	added := slices.DeleteFunc(wanted, func(tp TopicPartition) bool { return c.cursors[tp] != nil })
	c.mu.Unlock()
	starts, err := c.resolve(ctx, pos, added)
	if err != nil || len(added) == 0 {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tp := range added {
		c.newCursor(tp, starts[tp], noOffset)
	}
	c.applyPauses(added)
	c.consumeDirectly(added)
	return nil
}

// consumeDirectly has kgo fetch the partitions from their cursors. The caller
// holds mu.
func (c *Consumer) consumeDirectly(partitions []TopicPartition) {
	offsets := nested[kgo.Offset]{}
	for _, tp := range partitions {
		offsets.set(tp, kgo.NewOffset().At(c.cursors[tp].next))
	}
	c.client.AddConsumePartitions(offsets)
}

func (c *Consumer) wanted(ctx context.Context) ([]TopicPartition, error) {
	if len(c.cfg.Partitions) == 0 {
		return c.partitionsOf(ctx, c.cfg.Topics)
	}
	var topics []string
	for _, tp := range c.cfg.Partitions {
		topics = append(topics, tp.Topic)
	}
	for try := 1; ; try++ {
		existing, err := c.partitionsOf(ctx, slices.Compact(slices.Clone(topics)))
		if err != nil {
			return nil, err
		}
		missing := slices.IndexFunc(c.cfg.Partitions, func(tp TopicPartition) bool {
			_, found := slices.BinarySearchFunc(existing, tp, comparePartitions)
			return !found
		})
		if missing < 0 {
			return slices.Clone(c.cfg.Partitions), nil
		}
		if try == unknownTopicTries {
			return nil, fmt.Errorf("partition %v does not exist", c.cfg.Partitions[missing])
		}
		time.Sleep(client.Backoff(try))
	}
}

// partitionsOf returns the partitions of those topics that exist, sorted.
func (c *Consumer) partitionsOf(ctx context.Context, topics []string) ([]TopicPartition, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		t := kmsg.NewMetadataRequestTopic()
		t.Topic = &topic
		req.Topics = append(req.Topics, t)
	}
	var partitions []TopicPartition
	err := client.Retry(ctx, client.Transient, func() error {
		resp, err := req.RequestWith(ctx, c.client)
		if err != nil {
			return err
		}
		partitions = nil
		for _, t := range resp.Topics {
			err := kerr.ErrorForCode(t.ErrorCode)
			if t.Topic == nil || errors.Is(err, kerr.UnknownTopicOrPartition) {
				continue
			}
			if err != nil {
				return fmt.Errorf("topic %q: %w", *t.Topic, err)
			}
			for _, p := range t.Partitions {
				partitions = append(partitions, TopicPartition{*t.Topic, p.Partition})
			}
		}
		return nil
	})
	slices.SortFunc(partitions, comparePartitions)
	return partitions, err
}
