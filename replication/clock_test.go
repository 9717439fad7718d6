package replication_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const year = 365 * 24 * time.Hour

// skews holds how far each host's clock is ahead, by id.
type skews [6]atomic.Int64

func (s *skews) apply(cfg *replication.Config) {
	skew := &s[cfg.ID]
	cfg.WallClock = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
}

func yearsAhead(h *replication.Host) int { return int(time.Until(h.Now()).Round(year) / year) }

func TestOneWrongClockIsOutvoted(t *testing.T) {
	t.Parallel()
	var ahead skews
	c := hosttest.Start(t, 3, ahead.apply)
	expect := func(when string, want int, ids ...int32) {
		t.Helper()
		for _, id := range ids {
			if got := yearsAhead(c.Host(id)); got != want {
				t.Errorf("%s: host %d is %d years ahead, want %d", when, id, got, want)
			}
		}
	}
	wait.For(t, "the first readings", func() bool { return replication.KnownClocks(c.Host(1)) == 2 })
	ahead[1].Store(int64(year))
	expect("after a step forward", 0, 1, 2, 3)
	ahead[1].Store(int64(-year))
	expect("after a step back", 0, 1, 2, 3)

	c.Restart(1)
	wait.For(t, "a host that starts with a wrong clock to learn of it", func() bool { return yearsAhead(c.Host(1)) == 0 })
	c.Stop(3)
	ahead[1].Store(int64(2 * year))
	expect("with one host down", 0, 1, 2)
}

// As they do when a laptop with a whole cluster wakes up.
func TestClocksThatMoveTogetherAreFollowed(t *testing.T) {
	t.Parallel()
	var ahead skews
	c := hosttest.Start(t, 3, ahead.apply)
	wait.For(t, "the first readings", func() bool { return replication.KnownClocks(c.Host(1)) == 2 })
	for id := range ahead {
		ahead[id].Store(int64(year))
	}
	wait.For(t, "the host to follow", func() bool { return yearsAhead(c.Host(1)) == 1 })
}

func TestOfTwoClocksTheOneNearerToTheLogCounts(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{year, -year} {
		var ahead skews
		c := startCluster(t, 3, replication.RecordLog, ahead.apply)
		c.write(1)
		c.converge()
		for _, id := range c.IDs() {
			c.Stop(id)
		}
		ahead[1].Store(int64(skew))
		c.Restart(1)
		c.Restart(2)
		for _, id := range []int32{1, 2} {
			wait.For(t, "a reading", func() bool { return replication.KnownClocks(c.Host(id)) == 1 })
			c.open(id)
		}
		c.write(1, 1, 2)
		segments := c.groups[c.leader(1, 2)].Log().Segments()
		dated := time.Until(time.Unix(0, segments[len(segments)-1].LastAppendedAt))
		if dated.Abs() > time.Hour || yearsAhead(c.Host(1)) != 0 || yearsAhead(c.Host(2)) != 0 {
			t.Errorf("with a clock off by %v, an entry is dated %v ahead, and the hosts say %v and %v", skew, dated, c.Host(1).Now(), c.Host(2).Now())
		}
	}
}
