package consumer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// maxHeartbeatInterval is how soon a member learns of a rebalance.
const maxHeartbeatInterval = 500 * time.Millisecond

func (c *Consumer) groupOptions() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.ConsumerGroup(c.cfg.Group),
		kgo.SessionTimeout(c.cfg.SessionTimeout),
		kgo.HeartbeatInterval(min(maxHeartbeatInterval, c.cfg.SessionTimeout/3)),
		kgo.RebalanceTimeout(c.cfg.HandoverTimeout + c.cfg.Timeout),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(c.announced),
		kgo.AdjustFetchOffsetsFn(c.assigned),
		kgo.OnPartitionsRevoked(c.revoked),
		kgo.OnPartitionsLost(c.lost),
	}
	if c.cfg.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(c.cfg.InstanceID))
	}
	return opts
}

// announced runs after every join, before the committed offsets are fetched.
func (c *Consumer) announced(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for topic, numbers := range added {
		for _, number := range numbers {
			if tp := (TopicPartition{topic, number}); c.cursors[tp] == nil {
				c.arriving[tp] = true
			}
		}
	}
	c.joined = true
	c.changed.Broadcast()
}

// assigned gives new partitions their cursors, and tells kgo where to start.
// After an interrupted join, kgo asks again for partitions that have one.
func (c *Consumer) assigned(ctx context.Context, stored map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	committed := map[TopicPartition]kgo.EpochOffset{}
	var fresh []TopicPartition
	for topic, offsets := range stored {
		for number, offset := range offsets {
			tp := TopicPartition{topic, number}
			if committed[tp] = offset.EpochOffset(); committed[tp].Offset < 0 {
				committed[tp] = nowhere
				fresh = append(fresh, tp)
			}
		}
	}
	starts, err := c.starts(ctx, fresh)
	if err != nil {
		return nil, err
	}

	var added []TopicPartition
	c.mu.Lock()
	for _, tp := range slices.SortedFunc(maps.Keys(committed), comparePartitions) {
		if c.cursors[tp] == nil {
			c.newCursor(tp, starts[tp], committed[tp])
			added = append(added, tp)
		}
	}
	c.applyPauses(added)
	clear(c.arriving)
	c.changed.Broadcast()
	c.mu.Unlock()

	if c.cfg.OnAssigned != nil && len(added) > 0 {
		c.handOver(ctx, func() { c.runHook(c.lifetime, c.cfg.OnAssigned, added) })
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for tp := range committed {
		if cur := c.cursors[tp]; cur != nil {
			stored[tp.Topic][tp.Partition] = cur.fetchOffset()
		}
	}
	return stored, nil
}

func (c *Consumer) revoked(ctx context.Context, _ *kgo.Client, topics map[string][]int32) {
	partitions := c.leaving(topics)
	if len(partitions) == 0 {
		return
	}
	c.handOver(ctx, func() {
		c.runHook(ctx, c.cfg.OnRevoked, partitions)
		c.reportCommit(c.commit(ctx))
		c.forget(partitions)
	})
}

// runHook calls hook, if there is one.
func (c *Consumer) runHook(ctx context.Context, hook Hook, partitions []TopicPartition) {
	if hook != nil {
		c.setInHook(true)
		defer c.setInHook(false)
		hook(ctx, c, partitions)
	}
}

func (c *Consumer) setInHook(inHook bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inHook = inHook
}

func (c *Consumer) lost(ctx context.Context, _ *kgo.Client, topics map[string][]int32) {
	partitions := c.leaving(topics)
	if len(partitions) == 0 {
		return
	}
	// Waiting for the records in hand lets a Commit of them fail, where it
	// would otherwise find nothing to do and succeed.
	c.handOver(ctx, func() {
		c.forget(partitions)
		c.runHook(ctx, c.cfg.OnLost, partitions)
	})
}

// leaving returns those of the departing partitions that have a cursor.
func (c *Consumer) leaving(topics map[string][]int32) []TopicPartition {
	c.mu.Lock()
	defer c.mu.Unlock()
	var partitions []TopicPartition
	for topic, numbers := range topics {
		for _, number := range numbers {
			tp := TopicPartition{topic, number}
			delete(c.arriving, tp)
			if c.cursors[tp] != nil {
				partitions = append(partitions, tp)
			}
		}
	}
	c.changed.Broadcast()
	slices.SortFunc(partitions, comparePartitions)
	return partitions
}

// forget drops the partitions' cursors. It waits out a commit under way, which
// could otherwise reach the group after their next owner's.
func (c *Consumer) forget(partitions []TopicPartition) {
	c.committing <- struct{}{}
	defer func() { <-c.committing }()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tp := range partitions {
		c.dropCurrent(c.cursors[tp])
		delete(c.cursors, tp)
	}
	c.dropStale()
}

// handOver runs step once the caller has let go of its records, or has run out
// of time to. No record is delivered meanwhile.
func (c *Consumer) handOver(ctx context.Context, step func()) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.HandoverTimeout)
	defer cancel()
	c.mu.Lock()
	c.handovers++
	c.wake()
	_ = c.await(ctx, func() bool { return !c.holding }) // step runs however the wait ends
	c.mu.Unlock()

	step()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.handovers--
	c.changed.Broadcast()
}

// leave makes the last commit and leaves the group.
func (c *Consumer) leave() error {
	ctx, cancel := context.WithTimeout(c.lifetime, c.cfg.Timeout)
	defer cancel()
	err := c.commit(ctx)
	c.answer(len(c.callbacks), err) // closed, so no more are added
	// If the group does not hear of it, the session times out instead.
	_ = c.client.Load().LeaveGroupContext(ctx)
	return err
}
