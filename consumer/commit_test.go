package consumer_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestPolledRecordsAreHandledAtTheNextPoll(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{MaxPollRecords: 1, CommitInterval: time.Millisecond})
	for handled := range int64(3) {
		records, err := c.Poll(f.ctx)
		if f.must(err); len(records) != 1 || records[0].Offset != handled {
			t.Fatalf("poll %d gave %+v", handled, records)
		}
		wait.For(t, "an automatic commit", func() bool { return f.committed() >= handled })
		f.expectCommitted(handled)
	}
	f.must(c.Close())
	f.expectCommitted(2)
}

func TestManualCommit(t *testing.T) {
	f := newFixture(t, 1, 10)
	c := f.open(consumer.Config{ManualCommit: true, CommitInterval: time.Millisecond})
	f.expect(c, 0, 1)
	f.expectCommitted(-1)
	f.must(c.Commit(f.ctx))
	f.expectCommitted(2)

	var answered []int64
	for offset := int64(2); offset < 5; offset++ {
		f.expect(c, offset)
		c.CommitAsync(func(err error) {
			if err == nil {
				answered = append(answered, offset)
			}
		})
	}
	f.expect(c, 5, 6)
	f.must(c.Close())
	f.expectCommitted(5)
	if !slices.Equal(answered, []int64{2, 3, 4}) {
		t.Errorf("callbacks succeeded for %v", answered)
	}
	if err := c.Commit(f.ctx); !errors.Is(err, consumer.ErrClosed) {
		t.Errorf("Commit after Close gave %v", err)
	}
}

func TestGroupStartedAtTheEndSkipsNothingLater(t *testing.T) {
	f := newFixture(t, 1, 3)
	cfg := consumer.Config{Start: consumer.End()}
	c := f.open(cfg)
	wait.For(t, "the assignment", func() bool { return len(c.Assignment()) == 1 })
	f.must(c.Close())
	f.write(1)
	f.expect(f.open(cfg), 3)
}

func TestManualCommitKeepsAStartAtTheEnd(t *testing.T) {
	f := newFixture(t, 1, 3)
	cfg := consumer.Config{Start: consumer.End(), ManualCommit: true}
	c := f.open(cfg)
	wait.For(t, "the assignment", func() bool { return len(c.Assignment()) == 1 })
	f.write(1)
	f.expect(c, 3)
	f.must(c.Close())
	f.expectCommitted(3)
}

func TestNoCommitsWithoutAGroup(t *testing.T) {
	f := newFixture(t, 1, 0)
	c := f.open(consumer.Config{NoGroup: true})
	var async error
	c.CommitAsync(func(err error) { async = err })
	if err := c.Commit(f.ctx); err == nil || async == nil {
		t.Errorf("Commit gave %v, CommitAsync %v", err, async)
	}
}
