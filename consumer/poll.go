package consumer

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Poll waits for records, and returns either some or an error. Calling it
// counts all records delivered before as handled, but for one that a Records loop
// was left on, which it returns first.
//
// After any error but ErrClosed the consumer can be polled again. A
// *MissedError, a *TruncatedError or ErrTopicRecreated says that the log has
// changed under the consumer, and where it goes on.
func (c *Consumer) Poll(ctx context.Context) ([]Record, error) {
	return c.poll(ctx, nil, forPoll)
}

// Records yields records, and the errors that Poll would return. It ends after
// yielding ErrClosed or ctx's error.
//
// A record is handled once the loop asks for the next. One at which the loop
// breaks, returns or panics is not: it comes first in the next loop or poll,
// unless Commit is called before then.
func (c *Consumer) Records(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.release()
		}()
		var one [1]Record
		mode := loopStart
		for {
			_, err := c.poll(ctx, one[:0], mode)
			if mode = loopStart; err == nil {
				mode = loopNext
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

// pollMode says who polls.
type pollMode int

const (
	forPoll   pollMode = iota
	loopStart          // a Records loop that is at no record
	loopNext           // a Records loop that has finished with its record
)

// poll appends one record to into for a loop, and otherwise up to MaxPollRecords.
func (c *Consumer) poll(ctx context.Context, into []Record, mode pollMode) ([]Record, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if mode == loopNext {
		c.current = current{}
	}
	c.markDeliveredHandled()
	c.release()

	for {
		if err := c.await(ctx, func() bool { return c.handovers == 0 }); err != nil {
			return nil, err
		}
		if c.rewindIfPaused(); c.current.cursor != nil {
			return c.deliver(into, mode), nil
		}
		if len(c.problems) > 0 {
			err := c.problems[0]
			c.problems = c.problems[1:]
			return nil, err
		}
		if c.skipMarkers(); len(c.fetched) > 0 {
			return c.deliver(into, mode), nil
		}
		if tp, cur := c.stranded(); cur != nil {
			if err := c.relocate(ctx, tp, cur); err != nil {
				return nil, err
			}
		} else if err := c.fetch(ctx); err != nil && ctx.Err() == nil && !c.closed {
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

// deliver begins with the record that a loop was left on, if there is one.
func (c *Consumer) deliver(into []Record, mode pollMode) []Record {
	limit := 1
	if mode == forPoll {
		limit = c.cfg.MaxPollRecords
		into = make([]Record, 0, min(limit, len(c.fetched)+1))
	}
	if c.current.cursor != nil {
		into = append(into, recordOf(c.current.record))
	}
	for c.skipMarkers(); len(into) < limit && len(c.fetched) > 0; c.skipMarkers() {
		r, cur := c.take()
		if !cur.inHand {
			cur.inHand = true
			c.inHand = append(c.inHand, cur)
		}
		into, c.current = append(into, recordOf(r)), current{r, cur}
	}
	if mode == forPoll {
		c.current = current{}
	}
	c.holding = true
	return into
}

// take moves a cursor past the first fetched record.
func (c *Consumer) take() (*kgo.Record, *cursor) {
	r := c.fetched[0]
	c.fetched[0], c.fetched = nil, c.fetched[1:]
	cur := c.cursors[TopicPartition{r.Topic, r.Partition}]
	cur.next, cur.beyondSince = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}, time.Time{}
	return r, cur
}

// skipMarkers passes the ends of transactions, so that a group which has read
// everything shows no lag.
func (c *Consumer) skipMarkers() {
	for len(c.fetched) > 0 && c.fetched[0].Attrs.IsControl() {
		if _, cur := c.take(); !cur.inHand {
			c.markHandled(cur)
		}
	}
}
