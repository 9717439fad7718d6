package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// fetch takes what kgo has, waiting until it has something or wake is called.
// It is called with mu held and fetched empty, and unlocks mu while it waits.
func (c *Consumer) fetch(ctx context.Context) error {
	c.applyMoves()
	waiting, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	c.interrupt = cancel

	cl := c.client.Load()
	c.mu.Unlock()
	fetches := cl.PollFetches(waiting)
	c.mu.Lock()
	// kgo holds rebalances off until here, so no partition has left and come
	// back since these records were fetched.
	if cl == c.client.Load() {
		c.acceptAll(fetches)
	}
	cl.AllowRebalance()

	if len(c.fetched) > 0 || ctx.Err() != nil || !c.lockout.seen.Swap(false) && !errors.Is(waiting.Err(), context.DeadlineExceeded) {
		return nil
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return client.Ping(ctx, c.client.Load())
}

// applyMoves tells kgo of moved cursors. Only the polling goroutine calls it,
// so no fetch from before a move can be accepted after it.
func (c *Consumer) applyMoves() {
	var moved []TopicPartition
	for tp, cur := range c.cursors {
		if cur.moved && !cur.gone {
			cur.moved = false
			moved = append(moved, tp)
		}
	}
	if len(moved) == 0 {
		return
	}
	if !c.cfg.grouped() {
		// SetOffsets would skip a partition that kgo has yet to start on.
		c.client.Load().RemoveConsumePartitions(byTopic(moved))
		c.consumeDirectly(moved)
		return
	}
	offsets := client.ByPartition[kgo.EpochOffset]{}
	for _, tp := range moved {
		offsets.Set(tp.Topic, tp.Partition, c.cursors[tp].next)
	}
	c.client.Load().SetOffsets(offsets)
}

func (c *Consumer) acceptAll(fetches kgo.Fetches) {
	for _, f := range fetches {
		for _, t := range f.Topics {
			if c.topics.Contradicts(t.Topic, t.TopicID) {
				c.outdated = true
				c.topics.Doubt()
				continue
			}
			for _, p := range t.Partitions {
				c.accept(TopicPartition{t.Topic, p.Partition}, p)
			}
		}
	}
	c.dropStale()
}

func (c *Consumer) accept(tp TopicPartition, p kgo.FetchPartition) {
	cur := c.cursors[tp]
	if cur != nil && len(p.Records) > 0 {
		cur.moved = cur.moved || c.paused.has(tp)
		// After a truncation that relocate has not confirmed, kgo is behind the cursor.
		if first := slices.IndexFunc(p.Records, func(r *kgo.Record) bool { return r.Offset >= cur.next.Offset }); first >= 0 {
			c.fetched = append(c.fetched, p.Records[first:]...)
		}
	}
	switch err := p.Err; {
	case errors.Is(err, kerr.UnknownTopicID):
		// If this comes from the committed offset, kgo has given the partition up.
		c.outdated = c.outdated || cur == nil && c.cfg.grouped()
		c.topics.Doubt()
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, kgo.ErrClientClosed), transient(err):
	case client.Stranded(err):
		if cur != nil {
			// After a truncation, kgo has gone on by itself.
			cur.stranded, cur.moved = true, cur.moved || !errors.Is(err, kerr.OffsetOutOfRange)
		}
	case tp.Topic == "":
		c.report(fmt.Errorf("group %q: %w", c.cfg.Group, err))
	default:
		c.report(fmt.Errorf("read %v: %w", tp, err))
	}
}

// transient reports whether kgo gets over err by retrying or rejoining.
func transient(err error) bool {
	return client.Transient(err) || errors.Is(err, kerr.RebalanceInProgress) ||
		errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}

func (c *Consumer) stranded() (TopicPartition, *cursor) {
	for tp, cur := range c.cursors {
		if cur.stranded && !cur.gone {
			return tp, cur
		}
	}
	return TopicPartition{}, nil
}

// relocate checks a stranded cursor against its log, and returns the error that
// tells of its move. It takes one at a time, so that no move is committed before
// the caller has heard of it. It unlocks mu while it asks the brokers.
func (c *Consumer) relocate(ctx context.Context, tp TopicPartition, cur *cursor) error {
	from, beyondSince := cur.next, cur.beyondSince
	asking, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	c.mu.Unlock()
	to, err := c.logs().Relocate(asking, tp.Topic, tp.Partition, from, &beyondSince)
	c.mu.Lock()
	switch {
	case c.cursors[tp] != cur || !cur.stranded || cur.gone || c.closed || ctx.Err() != nil:
		return nil
	case err != nil:
		cur.stranded = false // so that the other partitions go on; kgo finds it again
		return err
	case to.Offset == from.Offset:
		cur.next, cur.stranded, cur.beyondSince = to, false, beyondSince
		return nil
	}
	c.move(cur, to)
	if to.Offset > from.Offset {
		return &MissedError{Topic: tp.Topic, Partition: tp.Partition, From: from.Offset, To: to.Offset}
	}
	return &TruncatedError{Topic: tp.Topic, Partition: tp.Partition, From: from.Offset, To: to.Offset}
}
