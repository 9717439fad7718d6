package replication_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/internal/wait"
	"github.com/raftwood/raftwood/replication"
)

func TestPingsRenewNoLeaseOfAReplacedLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	stale := c.machines[1].serving()
	thaw := replication.Freeze(c.Host(1))
	defer thaw()
	c.Isolate(1)
	c.write(5, 2, 3)
	c.Heal()
	wait.For(t, "pings to be answered", func() bool { return replication.IsMutual(c.Host(1), 2) && replication.IsMutual(c.Host(1), 3) })
	if stale.Serving() {
		t.Error("the replaced leader serves")
	}
	thaw()
	c.converge()
}

// A canvass can be out of date by the time of the vote. Host 1 never hears of host 3's.
func TestAVoteEndsTheLeaseThatTheVoterUpheld(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	c.write(1)
	c.converge()
	stale := c.machines[1].serving()
	c.Cut(1, 3)
	replication.Campaign(c.groups[3])
	c.leader(3)
	if stale.Serving() {
		t.Error("two leaders serve")
	}
}

func TestALeaseIsRegainedAfterABreak(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	c.awaitInSync(3)
	term := c.machines[1].serving().Term()
	c.Cut(1, 2)
	c.awaitInSync(2)
	c.Heal()
	c.awaitInSync(3)
	c.Cut(1, 3)
	c.awaitInSync(2)
	if c.write(1); c.leader() != 1 || c.machines[1].serving().Term() != term {
		t.Error("the leader changed")
	}
}

func TestDamageInALeadersTailCostsOnlyThatTail(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, size, replication.RecordLog)
			c.awaitLeader(1)
			c.awaitInSync(size)
			c.write(5)
			c.converge()
			if size == 3 {
				c.Stop(2) // so that only host 3 can succeed the leader
				c.write(5)
				c.Restart(2)
			}
			if err := c.groups[int32(size)].Close(); err != nil {
				t.Fatal(err)
			}
			value, p, err := c.propose(1)
			if err == nil {
				err = p.Appended(t.Context())
			}
			if err != nil {
				t.Fatal(err)
			}
			for _, id := range c.others(1) {
				c.Stop(id)
			}
			c.FlipBit(1, []byte(value), 0)
			for _, id := range c.others(1) {
				c.restart(id)
			}
			c.leader(c.others(1)...)
			c.write(1)
			c.converge()
		})
	}
}

func TestSlowLinksServeAndFailOver(t *testing.T) {
	t.Parallel()
	for _, roundTrip := range []time.Duration{520 * time.Millisecond, mesh.MaxRoundTrip} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, replication.RecordLog)
			c.Lag(roundTrip)
			wait.For(t, "the slow links", func() bool { return c.Host(2).Timeout(0, 1) >= roundTrip && c.Host(1).Timeout(0, 1) >= roundTrip })
			c.openAll()
			c.write(1)
			first := c.leader()
			c.Stop(first)
			c.write(1)
			c.converge(c.others(first)...)
		})
	}
}
