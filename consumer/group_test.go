package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestRebalancesNeitherLoseNorRepeat(t *testing.T) {
	const partitions = 4
	f := newFixture(t, partitions, 0)
	var (
		mu      sync.Mutex
		next    [partitions]int64
		owner   [partitions]*consumer.Consumer
		handled = map[*consumer.Consumer]int{}
	)
	pass := func(gained bool) consumer.Hook {
		return func(_ context.Context, c *consumer.Consumer, moved []consumer.TopicPartition) {
			mu.Lock()
			defer mu.Unlock()
			for _, tp := range moved {
				was, now := c, (*consumer.Consumer)(nil)
				if gained {
					was, now = now, was
				}
				if owner[tp.Partition] != was {
					t.Errorf("%v has the wrong owner", tp)
				}
				owner[tp.Partition] = now
			}
		}
	}
	member := func() (c *consumer.Consumer, leave func()) {
		c = f.open(consumer.Config{CommitInterval: time.Hour, OnAssigned: pass(true), OnRevoked: pass(false)})
		ctx, cancel := context.WithCancel(f.ctx)
		var reading sync.WaitGroup
		reading.Go(func() {
			for r, err := range c.Records(ctx) {
				if err != nil {
					if ctx.Err() == nil {
						t.Error(err)
					}
					continue
				}
				mu.Lock()
				if r.Offset != next[r.Partition] || owner[r.Partition] != c {
					t.Errorf("partition %d: got offset %d, want %d from its owner", r.Partition, r.Offset, next[r.Partition])
				}
				next[r.Partition] = r.Offset + 1
				handled[c]++
				mu.Unlock()
			}
		})
		return c, func() {
			cancel()
			reading.Wait()
			f.must(c.Close())
		}
	}
	locked := func(check func() bool) bool {
		mu.Lock()
		defer mu.Unlock()
		return check()
	}
	writeUntilServed := func(c *consumer.Consumer) {
		wait.For(t, "a member to get records", func() bool {
			f.write(20)
			return locked(func() bool { return handled[c] > 0 })
		})
	}

	first, leaveFirst := member()
	defer leaveFirst()
	writeUntilServed(first)
	second, leaveSecond := member()
	defer leaveSecond()
	writeUntilServed(second)
	f.write(200)
	leaveFirst()
	f.write(20)
	wait.For(t, "every record", func() bool {
		return locked(func() bool { return slices.Min(next[:]) == int64(f.written[0]) })
	})
}

func TestRecordsHeldPastTheHandoverAreReadAgain(t *testing.T) {
	f := newFixture(t, 2, 1)
	stuck := f.open(consumer.Config{HandoverTimeout: 10 * time.Millisecond, CommitInterval: time.Millisecond})
	records, err := stuck.Poll(f.ctx)
	f.must(err)
	// Pausing keeps the other partition unread, whichever one moves.
	stuck.Pause()
	if r := f.next(f.open(consumer.Config{})); r.Offset != 0 {
		t.Errorf("got offset %d while %d records were in hand", r.Offset, len(records))
	}
}

func TestDefaultGroupIsTheProgram(t *testing.T) {
	const program = "github.com/raftwood/raftwood/consumer.test"
	f := newFixture(t, 1, 1)
	c, err := consumer.New(f.ctx, consumer.Config{Brokers: brokers, Topics: []string{f.name}})
	f.must(err)
	f.expect(c, 0)
	f.must(errors.Join(c.Commit(f.ctx), c.Close()))
	offsets, err := admin.FetchOffsets(f.ctx, program)
	f.must(err)
	if offset, _ := offsets.Lookup(f.name, 0); offset.At != 1 || c.Group() != program {
		t.Errorf("the consumer is in group %q, and %q has offset %d", c.Group(), program, offset.At)
	}
}

func TestSeekFromOnAssigned(t *testing.T) {
	f := newFixture(t, 1, 10)
	f.expect(f.open(consumer.Config{OnAssigned: func(ctx context.Context, c *consumer.Consumer, added []consumer.TopicPartition) {
		if err := c.Seek(ctx, consumer.AtOffset(7), added...); err != nil {
			t.Error(err)
		}
	}}), 7, 8)
}

func TestCommitFromOnRevoked(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{ManualCommit: true, OnRevoked: func(ctx context.Context, c *consumer.Consumer, _ []consumer.TopicPartition) {
		if err := c.Commit(ctx); err != nil {
			t.Error(err)
		}
	}})
	f.expect(c, 0, 1)
	f.must(c.Close())
	f.expectCommitted(2)
}

func TestDroppedMemberRejoinsAtItsCommit(t *testing.T) {
	f := newFixture(t, 1, 3)
	var lost atomic.Bool
	c := f.open(consumer.Config{ManualCommit: true, InstanceID: "one", OnLost: func(context.Context, *consumer.Consumer, []consumer.TopicPartition) {
		lost.Store(true)
	}})
	f.expect(c, 0)
	f.must(c.Commit(f.ctx))
	f.expect(c, 1, 2)
	left, err := admin.LeaveGroup(f.ctx, kadm.LeaveGroup(f.name).InstanceIDs("one"))
	f.must(errors.Join(err, left.Error()))
	f.expect(c, 1, 2)
	if !lost.Load() {
		t.Error("OnLost did not run")
	}
}
