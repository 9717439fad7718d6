// Package consumer reads records from Raftwood, or from any Kafka cluster.
//
// By default a consumer joins a group, starts at the oldest record, and commits
// only records that were handled, so each is delivered at least once. A record
// is handled when the body of the [Consumer.Records] loop has run to its end or
// to a continue, when the poll after the one that returned it begins, or when
// [Consumer.Commit] says so.
package consumer

import (
	"cmp"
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
	client     connection
	topics     *client.Subscription
	atStart    map[string]client.Topic // as New found them
	lockout    lockout
	lifetime   context.Context // ends when Close has sent its last request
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
	current   current       // the record that a Records loop is at, or was left on
	problems  []error       // for polls to return
	paused    pauses
	interrupt context.CancelFunc // ends the current wait for a fetch
	callbacks []func(error)      // of CommitAsync calls that await a commit

	holding   bool                    // the caller is working on delivered records
	handovers int                     // rebalance steps that wait for holding to end, or are running
	joined    bool                    // the group has answered with an assignment
	arriving  map[TopicPartition]bool // assigned, with no cursor yet
	inHook    bool                    // one of Config's hooks is running
	outdated  bool                    // kgo holds the id of a topic that is gone
	closed    bool
}

// New connects to the cluster, and fails if no broker answers. A group is joined
// in the background. The consumer outlives ctx.
func New(ctx context.Context, cfg Config) (*Consumer, error) {
	cfg, err := cfg.withDefaults()
	if err = cmp.Or(cfg.validate(), err); err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	c := &Consumer{
		cfg:        cfg,
		topics:     client.NewSubscription(cfg.topics()),
		committing: make(chan struct{}, 1),
		commitSoon: make(chan struct{}, 1),
		cursors:    map[TopicPartition]*cursor{},
		arriving:   map[TopicPartition]bool{},
		interrupt:  func() {},
		joined:     !cfg.grouped(),
	}
	c.changed.L = &c.mu
	c.lifetime, c.end = context.WithCancel(context.Background())
	if err := c.start(ctx); err != nil {
		c.end()
		return nil, err
	}
	return c, nil
}

func (c *Consumer) start(ctx context.Context) error {
	c.lockout.consumer = c
	opts := append(client.ConsumeOptions(), kgo.WithContext(c.lifetime), kgo.KeepControlRecords(), kgo.WithHooks(&c.lockout), kgo.Rack(c.cfg.Rack))
	if c.cfg.ReadUncommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	}
	if c.cfg.grouped() {
		opts = append(opts, c.groupOptions()...)
	}
	cl, err := client.Connect(ctx, client.Config{
		Brokers: c.cfg.Brokers, ID: client.ReaderID(c.cfg.ClientID, c.cfg.topics()), Credentials: c.cfg.Credentials,
		Logger: c.cfg.Logger, Options: c.cfg.KafkaOptions,
	}, opts...)
	if err != nil {
		return err
	}
	c.client.Store(cl)
	if err := c.subscribe(ctx); err != nil {
		cl.Close()
		return err
	}
	var running context.Context
	running, c.stop = context.WithCancel(c.lifetime)
	c.background.Go(func() { c.followTopics(running) })
	if c.cfg.grouped() {
		c.background.Go(func() { c.commitLoop(running) })
	}
	return nil
}

// Group returns the name of the consumer's group, or "" if it is in none.
func (c *Consumer) Group() string { return c.cfg.Group }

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
		if c.current.cursor == cur && !c.holding {
			return c.current.record.Offset, true
		}
		return cur.next.Offset, true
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
		c.client.Load().CloseAllowingRebalance()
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
