package consumer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

// connection is the consumer's kgo client, which reconnect replaces under mu.
type connection struct{ atomic.Pointer[kgo.Client] }

// Request asks again if the client is replaced meanwhile.
func (c *connection) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	for {
		cl := c.Load()
		if resp, err := cl.Request(ctx, req); err == nil || cl == c.Load() {
			return resp, err
		}
	}
}

// subscribe starts reading the topics that exist.
func (c *Consumer) subscribe(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	for try := 1; ; try++ {
		if c.atStart, _, err = c.topics.Refresh(ctx, &c.client); err != nil {
			return err
		}
		missing := slices.IndexFunc(c.cfg.Partitions, func(tp TopicPartition) bool { return !tp.in(c.atStart) })
		if missing < 0 {
			return c.read(ctx, c.atStart)
		}
		if try == client.UnknownTopicTries {
			return fmt.Errorf("partition %v does not exist", c.cfg.Partitions[missing])
		}
		notify.Sleep(ctx, client.Backoff(try), nil)
	}
}

func (tp TopicPartition) in(topics map[string]client.Topic) bool {
	return tp.Partition >= 0 && tp.Partition < topics[tp.Topic].Partitions
}

// followTopics takes up new topics, partitions and ids until running ends.
func (c *Consumer) followTopics(running context.Context) {
	// In a group, kgo finds new partitions.
	for eager := c.cfg.NoGroup; c.topics.Due(running, eager); {
		// The next round tries again, and polls report an unreachable cluster.
		err := c.refresh(running)
		eager = c.cfg.NoGroup || err != nil
	}
}

func (c *Consumer) refresh(running context.Context) error {
	ctx, cancel := context.WithTimeout(running, c.cfg.Timeout)
	defer cancel()
	topics, recreated, err := c.topics.Refresh(ctx, &c.client)
	if err != nil {
		return err
	}
	if c.abandon(recreated, topics) {
		if err := c.reconnect(running); err != nil {
			return err
		}
	}
	return c.read(running, topics)
}

// abandon stops reading the topics that others have replaced, tells the caller,
// and reports whether kgo is outdated.
func (c *Consumer) abandon(recreated []string, topics map[string]client.Topic) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for tp, cur := range c.cursors {
		if slices.Contains(recreated, tp.Topic) {
			cur.gone = true
			c.dropCurrent(cur)
		}
	}
	c.dropStale()
	for _, name := range recreated {
		c.outdated = true
		c.report(fmt.Errorf("read %q: %w; going on from the new one's first record", name, ErrTopicRecreated))
		for _, tp := range c.cfg.Partitions {
			if tp.Topic == name && !tp.in(topics) {
				c.report(fmt.Errorf("partition %v does not exist any more", tp))
			}
		}
	}
	return c.outdated
}

// reconnect replaces the kgo client with one that knows no topics yet. A member
// leaves its group in order, and joins again as a new one. kgo's own way, a purge
// of the topic, can leave a member with partitions that it never fetches, if the
// topic is added again before the rebalance.
func (c *Consumer) reconnect(running context.Context) (err error) {
	old := c.client.Load()
	fresh, err := kgo.NewClient(old.Opts()...)
	if err != nil {
		return err
	}
	if c.cfg.grouped() {
		// The member must go on heartbeating while it waits for the records in hand.
		c.handOver(running, func() { c.resign(running, old) })
	}
	if err := running.Err(); err != nil {
		fresh.Close()
		return err
	}
	defer old.CloseAllowingRebalance()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.client.Store(fresh)
	c.outdated, c.joined = false, !c.cfg.grouped()
	clear(c.arriving)
	maps.DeleteFunc(c.cursors, func(_ TopicPartition, cur *cursor) bool { return cur.gone })
	for _, cur := range c.cursors {
		cur.moved = true
	}
	c.dropStale()
	c.applyPauses(c.assignment())
	c.wake()
	return nil
}

// resign gives up the member's partitions and its place. If the group does not
// hear of it, the session times out instead.
func (c *Consumer) resign(running context.Context, cl *kgo.Client) {
	if running.Err() != nil {
		return // Close leaves, after its last commit
	}
	_ = cl.LeaveGroupContext(running)
	if c.cfg.InstanceID != "" {
		// kgo keeps a static member's place, and so its partitions of the old topic.
		req := kmsg.LeaveGroupRequest{Group: c.cfg.Group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: &c.cfg.InstanceID}}}
		_, _ = req.RequestWith(running, cl)
	}
}

// read has kgo fetch whatever it lacks of the topics.
func (c *Consumer) read(ctx context.Context, topics map[string]client.Topic) error {
	if c.cfg.grouped() {
		client.AddTopics(c.client.Load(), topics)
		return nil
	}
	wanted := slices.Clone(c.cfg.Partitions)
	for _, name := range c.cfg.Topics {
		for number := range topics[name].Partitions {
			wanted = append(wanted, TopicPartition{name, number})
		}
	}
	c.mu.Lock()
	added := slices.DeleteFunc(wanted, func(tp TopicPartition) bool { return c.cursors[tp] != nil || !tp.in(topics) })
	c.mu.Unlock()
	starts, err := c.starts(ctx, added)
	if err != nil || len(added) == 0 {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tp := range added {
		c.newCursor(tp, starts[tp], nowhere)
	}
	c.applyPauses(added)
	c.consumeDirectly(added)
	return nil
}

// consumeDirectly has kgo fetch the partitions from their cursors. The caller
// holds mu.
func (c *Consumer) consumeDirectly(partitions []TopicPartition) {
	offsets := client.ByPartition[kgo.Offset]{}
	for _, tp := range partitions {
		offsets.Set(tp.Topic, tp.Partition, c.cursors[tp].fetchOffset())
	}
	c.client.Load().AddConsumePartitions(offsets)
}
