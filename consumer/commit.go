package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

var errNoGroup = errors.New("a consumer in no group cannot commit")

// Commit counts every record delivered so far as handled, including the one
// that a Records loop is at or was left on, and waits until the group has stored
// that. It covers the partitions that the consumer still holds.
func (c *Consumer) Commit(ctx context.Context) error {
	switch {
	case !c.cfg.grouped():
		return errNoGroup
	case c.lifetime.Err() != nil:
		return ErrClosed
	}
	c.mu.Lock()
	c.confirm()
	c.mu.Unlock()
	return c.commit(ctx)
}

// CommitAsync is Commit without the wait. done, if not nil, gets the result;
// calls come in order, and before Close returns. It must not call Close.
func (c *Consumer) CommitAsync(done func(error)) {
	if done == nil {
		done = func(error) {}
	}
	if err := c.queueCommit(done); err != nil {
		done(err)
	}
}

func (c *Consumer) queueCommit(done func(error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.cfg.grouped():
		return errNoGroup
	case c.closed:
		return ErrClosed
	}
	c.confirm()
	c.callbacks = append(c.callbacks, done)
	c.hastenCommit()
	return nil
}

func (c *Consumer) hastenCommit() { notify.Poke(c.commitSoon) }

func (c *Consumer) confirm() {
	for _, cur := range c.cursors {
		cur.handled = cur.next
	}
	if cur := c.current.cursor; cur != nil && c.inHook {
		// The hook cannot know whether the loop finished with its record.
		cur.handled = c.current.position()
	} else {
		c.current = current{}
	}
}

// commitLoop commits on a timer and for CommitAsync, until running ends.
func (c *Consumer) commitLoop(running context.Context) {
	ticker := time.NewTicker(c.cfg.CommitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-running.Done():
			return
		case <-ticker.C:
		case <-c.commitSoon:
		}
		c.mu.Lock()
		asked := len(c.callbacks)
		c.mu.Unlock()
		err := c.commit(running)
		if running.Err() != nil {
			return // Close commits, and answers the callbacks
		}
		c.answer(asked, err)
		if asked == 0 {
			c.reportCommit(err)
		}
	}
}

// answer gives err to the n oldest CommitAsync calls.
func (c *Consumer) answer(n int, err error) {
	c.mu.Lock()
	callbacks := c.callbacks[:n]
	c.callbacks = c.callbacks[n:]
	c.mu.Unlock()
	for _, done := range callbacks {
		done(err)
	}
}

// reportCommit passes on the failure of a commit that nobody waits for, unless
// a later commit can be expected to make up for it.
func (c *Consumer) reportCommit(err error) {
	if err != nil && !transient(err) && !errors.Is(err, context.DeadlineExceeded) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.report(err)
	}
}

// commit stores what is handled. Commits take turns and choose their offsets
// in their turn, so an older one never overwrites a newer.
func (c *Consumer) commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	retriable := client.UntilKnown(func(err error) bool {
		return client.Transient(err) || errors.Is(err, kerr.RebalanceInProgress)
	})
	err := client.Retry(ctx, retriable, func() error {
		select {
		case c.committing <- struct{}{}:
			defer func() { <-c.committing }()
			return c.commitOnce(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return fmt.Errorf("commit for group %q: %w", c.cfg.Group, err)
	}
	return nil
}

func (c *Consumer) commitOnce(ctx context.Context) (err error) {
	offsets, sent := client.ByPartition[kgo.EpochOffset]{}, map[*cursor]kgo.EpochOffset{}
	c.mu.Lock()
	for tp, cur := range c.cursors {
		if cur.handled != cur.committed && !cur.gone {
			offsets.Set(tp.Topic, tp.Partition, cur.handled)
			// A commit that fails may have been stored all the same.
			sent[cur], cur.committed = cur.handled, nowhere
		}
	}
	c.mu.Unlock()
	if len(sent) == 0 {
		return nil
	}
	c.client.Load().CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, failure error) {
		if err = failure; err == nil {
			err = commitError(resp)
		}
	})
	if errors.Is(err, kerr.UnknownTopicID) {
		c.topics.Doubt()
		return fmt.Errorf("a topic has been deleted: %w", err)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for cur, offset := range sent {
		cur.committed = offset
	}
	return nil
}

func commitError(resp *kmsg.OffsetCommitResponse) error {
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("%v: %w", TopicPartition{t.Topic, p.Partition}, err)
			}
		}
	}
	return nil
}
