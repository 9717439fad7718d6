package replication_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/wait"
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

// A pre-vote can be out of date by the time of the vote. Host 1 never hears of host 3's.
func TestAVoteEndsTheLeaseThatTheVoterGranted(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	c.write(1)
	c.converge()
	stale := c.machines[1].serving()
	c.Cut(1, 3)
	defer replication.HangVotes(c.Host(1))() // or it could win the next term before host 3 serves
	replication.Campaign(c.groups[3])
	c.leader(3)
	if stale.Serving() {
		t.Error("two leaders serve")
	}
}

// darkConn passes nothing while dark is set, not even its end.
type darkConn struct {
	net.Conn
	dark  *atomic.Bool
	ended context.Context
	end   context.CancelFunc
}

func (c darkConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.dark.Load() {
		<-c.ended.Done()
		return 0, net.ErrClosed
	}
	return n, err
}

func (c darkConn) Write(p []byte) (int, error) {
	if c.dark.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c darkConn) Close() error {
	if c.end(); c.dark.Load() {
		return c.SetReadDeadline(time.Now())
	}
	return c.Conn.Close()
}

// Host 1 never learns that the process which granted its lease has ended.
func TestARestartEndsNoLeaseEarly(t *testing.T) {
	t.Parallel()
	var dark atomic.Bool // between hosts 1 and 2
	c := startCluster(t, 3, replication.RecordLog, func(cfg *replication.Config) {
		dial, from := cfg.Dial, cfg.ID
		cfg.Dial = func(ctx context.Context, to int32, addr string) (net.Conn, error) {
			if from == 3 || to == 3 {
				return dial(ctx, to, addr)
			}
			if dark.Load() {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			conn, err := dial(ctx, to, addr)
			if err != nil {
				return nil, err
			}
			ended, end := context.WithCancel(t.Context())
			return darkConn{conn, &dark, ended, end}, nil
		}
	})
	c.awaitLeader(1)
	c.awaitInSync(3)
	stale := c.machines[1].serving()
	c.Cut(1, 3)
	dark.Store(true)
	if err := c.TryRestart(2); err != nil {
		t.Fatal(err)
	}
	c.open(2)
	c.leader(2, 3)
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

// Host 1 has the votes, and is too busy to say so.
func TestABusyWinnerIsNotChallenged(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	c.awaitInSync(3)
	c.write(1)
	c.converge()
	term := c.machines[1].serving().Term()
	thaw := replication.Freeze(c.Host(1))
	defer thaw()
	replication.WithdrawClaim(c.groups[1])
	time.Sleep(1500 * time.Millisecond)
	for _, id := range c.others(1) {
		if lead := c.machines[id].serving(); lead != nil {
			t.Errorf("host %d has replaced the leader of term %d", id, term)
		}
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

// A follower can apply a commit before its leader does.
func TestConfirmWaitsUntilTheLeaderHasAppliedItsCommits(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.StateLog)
	c.awaitLeader(1)
	m, reached, release := c.machines[1], make(chan struct{}), make(chan struct{})
	session := m.serving()
	m.mu.Lock()
	m.beforeApply = func(log.Entry) { close(reached); <-release }
	m.mu.Unlock()
	if _, err := session.Propose(log.Entry{Data: make([]byte, valueBytes), Time: -1}); err != nil {
		t.Fatal(err)
	}
	<-reached
	if session.Confirm(shortly(t)) == nil {
		t.Error("it confirmed a state that lacks a commit")
	}
	close(release)
	if err := session.Confirm(t.Context()); err != nil {
		t.Error(err)
	}
}
