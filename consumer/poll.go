package consumer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// Poll waits for records, and returns either some or an error. Calling it
// counts all records delivered before as handled.
//
// After any error but ErrClosed the consumer can be polled again. A
// *MissedError says that records were deleted before they were read.
func (c *Consumer) Poll(ctx context.Context) ([]Record, error) {
	return c.poll(ctx, nil, c.cfg.MaxPollRecords)
}

// Records yields records, and the errors that Poll would return. It ends after
// yielding ErrClosed or ctx's error.
//
// A record is handled once the loop asks for the next. One at which the loop
// breaks, returns or panics is not handled until Commit is called or the next
// poll begins. The records behind it are kept for that poll.
func (c *Consumer) Records(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.release()
		}()
		var one [1]Record
		for {
			_, err := c.poll(ctx, one[:0], 1)
			if err == nil {
				if !yield(one[0], nil) {
					return
				}
				continue
			}
			ended := errors.Is(err, ErrClosed) || ctx.Err() != nil && errors.Is(err, ctx.Err())
			if !yield(Record{}, err) || ended {
				return
			}
		}
	}
}

// poll appends from 1 to limit records to into.
func (c *Consumer) poll(ctx context.Context, into []Record, limit int) ([]Record, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cur := range c.inHand {
		cur.inHand = false
		c.settle(cur)
	}
	c.inHand = c.inHand[:0]
	c.release()

	for {
		if err := c.await(ctx, func() bool { return c.handovers == 0 }); err != nil {
			return nil, err
		}
		if len(c.problems) > 0 {
			err := c.problems[0]
			c.problems = c.problems[1:]
			return nil, err
		}
		if c.skipMarkers(); len(c.fetched) > 0 {
			return c.deliver(into, limit), nil
		}
		if err := c.fetch(ctx); err != nil && ctx.Err() == nil && !c.closed {
			return nil, err
		}
	}
}

// release lets a rebalance go ahead.
func (c *Consumer) release() {
	c.holding = false
	if c.handovers > 0 {
		c.changed.Broadcast()
	}
}

func (c *Consumer) deliver(into []Record, limit int) []Record {
	if into == nil {
		into = make([]Record, 0, min(limit, len(c.fetched)))
	}
	for ; limit > 0 && len(c.fetched) > 0; limit-- {
		r, cur := c.take()
		if !cur.inHand {
			cur.inHand = true
			c.inHand = append(c.inHand, cur)
		}
		into = append(into, recordOf(r))
		c.skipMarkers()
	}
	c.holding = true
	return into
}

// take moves a cursor past the first fetched record.
func (c *Consumer) take() (*kgo.Record, *cursor) {
	r := c.fetched[0]
	c.fetched[0], c.fetched = nil, c.fetched[1:]
	cur := c.cursors[TopicPartition{r.Topic, r.Partition}]
	cur.next = r.Offset + 1
	return r, cur
}

// skipMarkers passes the ends of transactions, so that a group which has read
// everything shows no lag.
func (c *Consumer) skipMarkers() {
	for len(c.fetched) > 0 && c.fetched[0].Attrs.IsControl() {
		if _, cur := c.take(); !cur.inHand {
			c.settle(cur)
		}
	}
}

// fetch takes what kgo has, waiting until it has something or wake is called.
// It is called with mu held and fetched empty, and unlocks mu while it waits.
func (c *Consumer) fetch(ctx context.Context) error {
	if stranded := c.stranded(); len(stranded) > 0 {
		return c.rescue(ctx, stranded)
	}
	c.applyMoves()
	waiting, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	c.interrupt = cancel

	c.mu.Unlock()
	fetches := c.client.PollFetches(waiting)
	c.mu.Lock()
	// kgo holds rebalances off until here, so no partition has left and come
	// back since these records were fetched.
	fetches.EachPartition(c.accept)
	c.client.AllowRebalance()

	if len(c.fetched) > 0 || ctx.Err() != nil || !c.lockout.seen.Swap(false) && !errors.Is(waiting.Err(), context.DeadlineExceeded) {
		return nil
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return client.Ping(ctx, c.client)
}

func (c *Consumer) accept(p kgo.FetchTopicPartition) {
	tp := TopicPartition{p.Topic, p.Partition}
	cur := c.cursors[tp]
	if cur != nil && len(p.Records) > 0 {
		cur.moved = cur.moved || c.paused.has(tp)
		if !cur.moved {
			c.fetched = append(c.fetched, p.Records...)
		}
	}
	switch err := p.Err; {
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, kgo.ErrClientClosed), transient(err):
	case errors.Is(err, kerr.OffsetOutOfRange):
		if cur != nil {
			cur.stranded = true
		}
	case errors.As(err, new(*kgo.ErrDataLoss)):
		// kgo goes on from the end of the last epoch that it read, which in a topic made
		// again would skip records.
		if cur != nil {
			cur.stranded = true
			c.fetched = slices.DeleteFunc(c.fetched, func(r *kgo.Record) bool { return TopicPartition{r.Topic, r.Partition} == tp })
		}
	case p.Topic == "":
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
