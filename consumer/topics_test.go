package consumer_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func (f *fixture) recreate(partitions int32, records int) {
	f.Helper()
	_, err := admin.DeleteTopic(f.ctx, f.name)
	f.must(err)
	brokertest.CreateTopic(f.T, brokers, f.name, partitions, nil)
	f.written = make([]int, partitions)
	f.write(records)
}

func (f *fixture) expectRecreated(c *consumer.Consumer) {
	f.Helper()
	if records, err := c.Poll(f.ctx); !errors.Is(err, consumer.ErrTopicRecreated) || !strings.Contains(err.Error(), f.name) {
		f.Fatalf("got %+v and %v, want ErrTopicRecreated", records, err)
	}
}

// expectAll reads n records, and checks that each partition's come in order from 0.
func (f *fixture) expectAll(c *consumer.Consumer, n int) {
	f.Helper()
	next := map[int32]int64{}
	for range n {
		r := f.next(c)
		if r.Offset != next[r.Partition] {
			f.Fatalf("partition %d: got offset %d, want %d", r.Partition, r.Offset, next[r.Partition])
		}
		next[r.Partition]++
	}
}

func TestTopicMadeAgainIsReadWhole(t *testing.T) {
	inBothModes(t, 10, func(f *fixture, cfg consumer.Config) {
		c := f.open(cfg)
		f.expectAll(c, 10)
		for _, records := range []int{25, 2} {
			c.Pause()
			f.recreate(1, records)
			c.Resume()
			f.expectRecreated(c)
			f.expectAll(c, records)
		}
		if c.Group() != "" {
			f.must(c.Commit(f.ctx))
			f.expectCommitted(2)
		}
	})
}

func TestTopicMadeAgainWithOtherPartitions(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]consumer.Config{"member": {}, "static member": {InstanceID: "one"}, "no group": {NoGroup: true}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 3, 2)
			cfg.Start = consumer.End()
			c := f.open(cfg)
			wait.For(t, "the assignment", func() bool { return len(c.Assignment()) == 3 })
			for _, partitions := range []int32{1, 4} {
				f.recreate(partitions, 5)
				f.expectRecreated(c)
				f.expectAll(c, 5*int(partitions))
			}
		})
	}
}

func TestOtherTopicsGoOnWhenOneIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, alone := range map[string]bool{"member": false, "no group": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, 4)
			other := &fixture{T: t, ctx: f.ctx, name: f.name + "-other"}
			brokertest.CreateTopic(t, brokers, other.name, 1, nil)
			cfg := consumer.Config{Brokers: brokers, Topics: []string{f.name, other.name}, NoGroup: alone, MaxPollRecords: 1}
			if !alone {
				cfg.Group = f.name
			}
			c, err := consumer.New(f.ctx, cfg)
			f.must(err)
			defer func() { f.must(c.Close()) }()
			f.expect(c, 0, 1)
			c.Pause(f.partition(0))
			other.recreate(1, 2)
			other.expectRecreated(c)
			other.expect(c, 0, 1)
			c.Resume()
			f.expect(c, 2, 3)
		})
	}
}

func TestWhatAppearsLaterIsReadFromItsFirstRecord(t *testing.T) {
	f := newFixture(t, 1, 0)
	f.name += "-later"
	consumers := []*consumer.Consumer{f.open(consumer.Config{Start: consumer.End()}), f.open(consumer.Config{NoGroup: true, Start: consumer.End()})}
	brokertest.CreateTopic(t, brokers, f.name, 1, nil)
	f.write(1)
	for _, c := range consumers {
		f.expect(c, 0)
	}
}
