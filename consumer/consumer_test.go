package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/consumer"
)

func TestSeek(t *testing.T) {
	inBothModes(t, 10, func(f *fixture, cfg consumer.Config) {
		c := f.open(cfg)
		seek := func(pos consumer.Position) { f.must(c.Seek(f.ctx, pos)) }
		seek(consumer.AtOffset(6)) // before the first poll
		f.expect(c, 6, 7)
		seek(consumer.AtTime(epoch.Add(2500 * time.Millisecond)))
		f.expect(c, 3)
		for range 2 {
			seek(consumer.Oldest())
			f.expect(c, 0)
		}
		for _, end := range []consumer.Position{consumer.End(), consumer.AtOffset(99), consumer.AtTime(time.Now())} {
			seek(end)
			f.write(1)
			f.expect(c, int64(f.written[0]-1))
		}
		if err := c.Seek(f.ctx, consumer.End(), f.partition(1)); !errors.Is(err, consumer.ErrNotAssigned) {
			f.Errorf("got %v, want ErrNotAssigned", err)
		}
	})
}

func TestSeekBackIsCommitted(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{})
	f.expect(c, 0, 1, 2, 3)
	f.must(c.Commit(f.ctx))
	f.must(c.Seek(f.ctx, consumer.AtOffset(1)))
	f.must(c.Close())
	f.expectCommitted(1)
}

func TestSeekReachesAWaitingPoll(t *testing.T) {
	inBothModes(t, 3, func(f *fixture, cfg consumer.Config) {
		c := f.open(cfg)
		f.expect(c, 0, 1, 2)
		sought := make(chan error)
		go func() { sought <- c.Seek(f.ctx, consumer.AtOffset(1)) }()
		f.expect(c, 1, 2)
		f.must(<-sought)
	})
}

func TestPauseHoldsBackFetchedRecords(t *testing.T) {
	f := newFixture(t, 2, 3)
	c := f.open(consumer.Config{})
	c.Pause()
	c.Resume(f.partition(0))
	take := func(partition int32, offsets ...int64) {
		t.Helper()
		for _, offset := range offsets {
			if r := f.next(c); r.Partition != partition || r.Offset != offset {
				t.Fatalf("got %d at %d, want %d at %d", r.Partition, r.Offset, partition, offset)
			}
		}
	}
	take(0, 0)
	c.Pause(f.partition(0))
	c.Resume(f.partition(1))
	take(1, 0, 1, 2)
	c.Resume()
	take(0, 1, 2)
}

func (f *fixture) deleteBefore(offset int64) {
	f.Helper()
	offsets := kadm.Offsets{}
	offsets.AddOffset(f.name, 0, offset, -1)
	deleted, err := admin.DeleteRecords(f.ctx, offsets)
	f.must(errors.Join(err, deleted.Error()))
}

func (f *fixture) expectMissed(c *consumer.Consumer, from, to int64) {
	f.Helper()
	_, err := c.Poll(f.ctx)
	missed, ok := errors.AsType[*consumer.MissedError](err)
	if !ok || *missed != (consumer.MissedError{Topic: f.name, From: from, To: to}) || missed.Count() != to-from {
		f.Fatalf("got %v, want offsets %d up to %d missed", err, from, to)
	}
}

func TestFallingBehindWhileReading(t *testing.T) {
	inBothModes(t, 2, func(f *fixture, cfg consumer.Config) {
		c := f.open(cfg)
		f.expect(c, 0)
		c.Pause() // drops offset 1, which was fetched with 0
		f.write(8)
		f.deleteBefore(7)
		c.Resume()
		f.expectMissed(c, 1, 7)
		f.expect(c, 7, 8)
		for range 2 {
			f.must(c.Seek(f.ctx, consumer.AtOffset(2)))
			f.expectMissed(c, 2, 7)
		}
		f.expect(c, 7)
	})
}

func TestFallingBehindWhileStopped(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{})
	f.expect(c, 0, 1, 2)
	f.must(c.Close())
	f.deleteBefore(10)
	c = f.open(consumer.Config{})
	f.expectMissed(c, 2, 10)
	f.must(c.Close())
	f.expectCommitted(10)
}

func TestNewGroupHasMissedNothing(t *testing.T) {
	f := newFixture(t, 1, 10)
	f.deleteBefore(4)
	f.expect(f.open(consumer.Config{}), 4)
}

func TestCloseEndsAPoll(t *testing.T) {
	inBothModes(t, 1, func(f *fixture, cfg consumer.Config) {
		c := f.open(cfg)
		closed := make(chan error)
		var last error
		for _, last = range c.Records(f.ctx) {
			if last == nil {
				go func() { closed <- c.Close() }()
			}
		}
		if f.must(<-closed); !errors.Is(last, consumer.ErrClosed) {
			f.Errorf("the loop ended with %v", last)
		}
	})
}

func TestCallsFailOnceTheClusterIsGone(t *testing.T) {
	t.Parallel()
	cluster, err := broker.StartCluster(t.Context(), broker.ClusterConfig{Size: 1, Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	c, err := consumer.New(t.Context(), consumer.Config{Brokers: cluster.Addrs(), Topics: []string{"t"}, Timeout: 100 * time.Millisecond})
	if err := errors.Join(err, cluster.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Poll(t.Context()); err == nil || !strings.Contains(err.Error(), "no broker is reachable") {
		t.Errorf("Poll gave %v", err)
	}
	if err := c.Seek(t.Context(), consumer.End()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Seek gave %v", err)
	}
	if err := c.Close(); err != nil {
		t.Errorf("Close, with nothing to commit, gave %v", err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	f := newFixture(t, 1, 0)
	topics := []string{f.name}
	for cause, cfg := range map[string]consumer.Config{
		"either":                {},
		"empty name":            {Topics: []string{""}},
		"takes no Group":        {Topics: topics, NoGroup: true, Group: "g"},
		"MaxPollRecords":        {Topics: topics, MaxPollRecords: -1},
		"offset -1 is negative": {Topics: topics, Start: consumer.AtOffset(-1)},
		"-1 does not exist":     {Partitions: []consumer.TopicPartition{f.partition(1)}},
		`"../x" may hold only`:  {Topics: []string{"../x"}},
		`"a,b" may hold only`:   {Partitions: []consumer.TopicPartition{{Topic: "a,b"}}},
	} {
		cfg.Brokers = brokers
		if _, err := consumer.New(f.ctx, cfg); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}
