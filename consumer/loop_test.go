package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// loop ranges over the given offsets, runs last on the last, and leaves the loop there.
func (f *fixture) loop(c *consumer.Consumer, last func(), offsets ...int64) {
	f.Helper()
	for r, err := range c.Records(f.ctx) {
		if f.must(err); r.Offset != offsets[0] {
			f.Fatalf("the loop got offset %d, want %d", r.Offset, offsets[0])
		}
		if offsets = offsets[1:]; len(offsets) == 0 {
			last()
			return
		}
	}
}

func leave() {}

func TestRecordThatALoopWasLeftOnComesFirst(t *testing.T) {
	inBothModes(t, 10, func(f *fixture, cfg consumer.Config) {
		cfg.MaxPollRecords = 2
		c := f.open(cfg)
		f.loop(c, leave, 0, 1, 2)
		if offset, _ := c.Offset(f.partition(0)); offset != 2 {
			f.Errorf("Offset is %d, want 2", offset)
		}
		f.loop(c, leave, 2)
		func() {
			defer func() { _ = recover() }()
			f.loop(c, func() { panic("in the loop") }, 2, 3)
		}()

		ended, cancel := context.WithCancel(f.ctx)
		cancel()
		if _, err := c.Poll(ended); !errors.Is(err, context.Canceled) {
			f.Fatalf("got %v", err)
		}
		records, err := c.Poll(f.ctx)
		if f.must(err); len(records) != 2 || records[0].Offset != 3 || records[1].Offset != 4 {
			f.Fatalf("got %+v, want offsets 3 and 4", records)
		}

		f.loop(c, func() { c.Pause() }, 5)
		brief, cancel := context.WithTimeout(f.ctx, 20*time.Millisecond)
		defer cancel()
		if records, err := c.Poll(brief); err == nil {
			f.Fatalf("got %+v while paused", records)
		}
		c.Resume()
		f.loop(c, func() { c.Pause(); c.Resume() }, 5, 6)
		f.loop(c, func() { f.must(c.Seek(f.ctx, consumer.AtOffset(1))) }, 6, 7)
		f.loop(c, leave, 1)
		f.must(c.Seek(f.ctx, consumer.AtOffset(9)))
		f.loop(c, leave, 9)
	})
}

func TestOnlyCommitCoversTheRecordThatALoopWasLeftOn(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{CommitInterval: time.Millisecond})
	f.loop(c, func() { f.must(c.Commit(f.ctx)) }, 0, 1)
	f.loop(c, leave, 2)
	f.must(c.Commit(f.ctx))
	f.loop(c, leave, 3, 4)
	f.loop(c, leave, 4)
	wait.For(t, "an automatic commit", func() bool { return f.committed() >= 4 })
	f.must(c.Close())
	f.expectCommitted(4)
	f.expect(f.open(consumer.Config{}), 4, 5)
}

func TestOnRevokedDoesNotCommitTheRecordThatALoopWasLeftOn(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{ManualCommit: true, OnRevoked: func(_ context.Context, c *consumer.Consumer, _ []consumer.TopicPartition) {
		if err := c.Commit(f.ctx); err != nil {
			t.Error(err)
		}
	}})
	f.loop(c, leave, 0, 1, 2)
	f.must(c.Close())
	f.expectCommitted(2)
}

func TestRecordThatALoopWasLeftOnGoesWithItsPartition(t *testing.T) {
	f := newFixture(t, 2, 2)
	first := f.open(consumer.Config{})
	var left consumer.Record
	for r, err := range first.Records(f.ctx) {
		f.must(err)
		left = r
		break
	}
	second := f.open(consumer.Config{})
	wait.For(t, "the rebalance", func() bool { return len(second.Assignment()) == 1 })
	// Whichever member has its partition, each goes on from offset 0 of its own.
	for _, c := range []*consumer.Consumer{first, second} {
		if r := f.next(c); r.Offset != 0 || r.Partition != c.Assignment()[0].Partition {
			t.Errorf("got %d at %d after leaving %d at %d", r.Partition, r.Offset, left.Partition, left.Offset)
		}
	}
}

func TestOnAssignedDoesNotCommitTheRecordThatALoopWasLeftOn(t *testing.T) {
	f := newFixture(t, 1, 10)
	later, committed := f.name+"-later", make(chan error, 2)
	c, err := consumer.New(f.ctx, consumer.Config{
		Brokers: brokers, Topics: []string{f.name, later}, Group: f.name,
		OnAssigned: func(ctx context.Context, c *consumer.Consumer, _ []consumer.TopicPartition) {
			committed <- c.Commit(ctx)
		},
	})
	f.must(err)
	defer func() { f.must(c.Close()) }()
	f.loop(c, leave, 0, 1, 2)
	brokertest.CreateTopic(t, brokers, later, 1, nil)
	f.must(errors.Join(<-committed, <-committed))
	f.expectCommitted(2)
	f.loop(c, leave, 2, 3)
}
