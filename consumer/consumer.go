// Package consumer reads records from Raftwood, or from any Kafka cluster.
//
// By default a consumer joins a group, starts at the oldest record, and commits
// only records that were handled, so each is delivered at least once. A record
// is handled when the body of the [Consumer.Records] loop has run to its end or
// to a continue, when the next poll begins, or when [Consumer.Commit] says so.
package consumer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// Consumer reads its partitions, each in order. One goroutine at a time may
// call Poll or range over Records; the other methods are safe from any.
type Consumer struct {
	cfg        Config
	client     *kgo.Client
	lockout    lockout
	life       context.Context // ends when Close has said its last word to the brokers
	end        context.CancelFunc
	stop       context.CancelFunc // stops the background goroutine
	background sync.WaitGroup
	committing chan struct{} // a lock, held from choosing a commit's offsets to its answer
	commitSoon chan struct{}
	closing    sync.Once

	mu        sync.Mutex
	changed   sync.Cond
	cursors   map[TopicPartition]*cursor
	fetched   []*kgo.Record // taken from kgo, not yet delivered
	inHand    []*cursor     // of the records delivered since the last poll began
	problems  []error       // for polls to return
	paused    pauses
	interrupt context.CancelFunc // ends the current wait for a fetch
	callbacks []func(error)      // of CommitAsync calls that await a commit

	holding   bool                    // the caller is working on delivered records
	handovers int                     // rebalance steps that wait for holding to end, or are running
	joined    bool                    // the group has answered with an assignment
	arriving  map[TopicPartition]bool // assigned, with no cursor yet
	closed    bool
}

// A cursor is the progress through one assigned partition.
type cursor struct {
	next      int64 // the next offset to deliver
	handled   int64 // what to commit; noOffset for nothing
	committed int64 // what the group has stored; noOffset for nothing or not known
	inHand    bool  // listed in Consumer.inHand
	moved     bool  // kgo must be set to next, and what it fetches until then is stale
	stranded  bool  // kgo has found that the log no longer has next
}

const noOffset = -1

// unknownTopicTries, with their back-off, give a new topic the moment that it
// takes to reach every broker.
const unknownTopicTries = 8

// New connects to the cluster, and fails if no broker answers. A group is joined
// in the background. The consumer outlives ctx.
func New(ctx context.Context, cfg Config) (*Consumer, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	c := &Consumer{
		cfg:        cfg,
		committing: make(chan struct{}, 1),
		commitSoon: make(chan struct{}, 1),
		cursors:    map[TopicPartition]*cursor{},
		arriving:   map[TopicPartition]bool{},
		interrupt:  func() {},
		joined:     !cfg.grouped(),
	}
	c.changed.L = &c.mu
	c.life, c.end = context.WithCancel(context.Background())
	if err := c.start(ctx); err != nil {
		c.end()
		return nil, err
	}
	return c, nil
}

func (c *Consumer) start(ctx context.Context) (err error) {
	c.lockout.consumer = c
	opts := append(client.ConsumeOptions(), client.TopicsByName(), kgo.WithContext(c.life), kgo.KeepControlRecords(), kgo.WithHooks(&c.lockout))
	if c.cfg.ReadUncommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	}
	if c.cfg.grouped() {
		opts = append(opts, c.groupOptions()...)
	}
	if c.client, err = client.Connect(ctx, client.Config{Brokers: c.cfg.Brokers, ID: c.cfg.ClientID, Credentials: c.cfg.Credentials}, opts...); err != nil {
		return err
	}
	var running context.Context
	running, c.stop = context.WithCancel(c.life)
	if c.cfg.grouped() {
		err = c.join(ctx, running)
	} else {
		err = c.assign(ctx, running)
	}
	if err != nil {
		c.client.Close()
	}
	return err
}

// Assignment returns the partitions that the consumer holds now, sorted.
func (c *Consumer) Assignment() []TopicPartition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.assignment()
}

// Offset returns where the consumer goes on in a partition that it holds. That
// can lie beyond the last record delivered, as transactions take offsets too.
func (c *Consumer) Offset(tp TopicPartition) (offset int64, held bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cur := c.cursors[tp]; cur != nil {
		return cur.next, true
	}
	return noOffset, false
}

func (c *Consumer) assignment() []TopicPartition {
	return slices.SortedFunc(maps.Keys(c.cursors), comparePartitions)
}

// Close commits what was handled, leaves the group and disconnects. Records
// still in hand are not handled: call Commit first if they are. A waiting poll
// returns ErrClosed.
func (c *Consumer) Close() (err error) {
	c.closing.Do(func() {
		c.mu.Lock()
		c.closed = true
		c.wake()
		c.mu.Unlock()
		c.stop()
		c.background.Wait()
		if c.cfg.grouped() {
			err = c.leave()
		}
		c.end()
		c.client.CloseAllowingRebalance()
	})
	return err
}

// wake makes every waiter look again. The caller holds mu.
func (c *Consumer) wake() {
	c.interrupt()
	c.changed.Broadcast()
}

// await waits, with mu held, until ready holds, ctx ends or the consumer closes.
func (c *Consumer) await(ctx context.Context, ready func() bool) error {
	if !ready() {
		defer context.AfterFunc(ctx, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.changed.Broadcast()
		})()
		for !c.closed && ctx.Err() == nil && !ready() {
			c.changed.Wait()
		}
	}
	if c.closed {
		return ErrClosed
	}
	return ctx.Err()
}

// report queues err for a poll to return, unless the same problem is queued
// already. The caller holds mu.
func (c *Consumer) report(err error) {
	if !slices.ContainsFunc(c.problems, func(queued error) bool { return queued.Error() == err.Error() }) {
		c.problems = append(c.problems, err)
	}
	c.wake()
}

// newCursor starts reading tp at next. The caller holds mu.
func (c *Consumer) newCursor(tp TopicPartition, next, committed int64) {
	cur := &cursor{next: next, handled: committed, committed: committed}
	// Committing even the starting point keeps a group that began at End from
	// skipping to a later end after a restart.
	c.settle(cur)
	c.cursors[tp] = cur
}

// settle counts everything before cur.next as handled, unless that is left to
// Commit.
func (c *Consumer) settle(cur *cursor) {
	if !c.cfg.ManualCommit {
		cur.handled = cur.next
	}
}
