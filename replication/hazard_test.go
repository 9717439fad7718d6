package replication_test

import (
	"context"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// traffic counts the connections that hosts have open, and their calls, each of
// which is at least one write.
type traffic struct{ open, writes atomic.Int64 }

type countedConn struct {
	net.Conn
	traffic *traffic
	closed  func()
}

func (c countedConn) Write(p []byte) (int, error) {
	if len(p) > 0 {
		c.traffic.writes.Add(1)
	}
	return c.Conn.Write(p)
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (n *traffic) count(cfg *replication.Config) {
	dial := cfg.Dial
	cfg.Dial = func(ctx context.Context, node int32, addr string) (net.Conn, error) {
		conn, err := dial(ctx, node, addr)
		if err != nil {
			return nil, err
		}
		n.open.Add(1)
		return countedConn{conn, n, sync.OnceFunc(func() { n.open.Add(-1) })}, nil
	}
}

func TestIdleGroupsCostNoCallsOrConnections(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		const groups, links, lanes, pingsPerSecond = 10, 6, 3, 10
		var n traffic
		c := hosttest.Start(t, 3, n.count)
		for group := range replication.GroupID(groups) {
			for _, id := range c.IDs() {
				cfg := replication.GroupConfig{ID: group, Name: "g", Voters: c.IDs(), Bootstrap: true, Machine: new(list)}
				if _, err := c.Host(id).Open(cfg); err != nil {
					t.Fatal(err)
				}
			}
		}
		for group := range replication.GroupID(groups) {
			wait.For(t, "a leader with all in sync", func() bool {
				leader, _ := c.Host(3).Leader(group)
				return len(leader.InSync) == 3
			})
		}
		// Raft's own heartbeats would add 200 calls.
		wait.For(t, "a second with little but pings, on shared connections", func() bool {
			before := n.writes.Load()
			time.Sleep(time.Second)
			return n.writes.Load()-before < links*pingsPerSecond+2*groups && n.open.Load() == links*lanes
		})
	})
}

// Raft's timers never fire, so nothing else would send what one call leaves over.
func TestBurstLargerThanOneCallNeedsNoFurtherWrite(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	releases := []func(){hangSyncs(t, d[2]), hangSyncs(t, d[3])}
	for range 3000 {
		value, _, err := c.propose(1)
		if err != nil {
			t.Fatal(err)
		}
		c.written = append(c.written, value)
	}
	for _, release := range releases {
		release()
	}
	c.converge()
}

func TestCheckpointsDeleteNoRecords(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, replication.RecordLog)
	c.padding = 1 << 20
	c.write(40) // past the size at which a replica checkpoints by itself
	want := c.stored(1)
	wait.For(t, "a checkpoint that bounds the replay", func() bool {
		c.restart(1)
		c.converge()
		return c.machines[1].replayed < len(c.written)
	})
	if got := c.stored(1); len(want) != len(c.written) || !maps.Equal(got, want) {
		t.Errorf("of %d records, %d were there before the restart and %d after", len(c.written), len(want), len(got))
	}
}

// After failed calls Raft backs off for up to 10 s, so it must never see one fail.
func TestCallToAnAbsentFollowerWaitsForItsReturn(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCluster(t, 3, replication.RecordLog)
		wait.For(t, "a term that outlasts a follower's absence", func() bool {
			c.awaitLeader(1)
			lead := c.machines[1].serving()
			if lead == nil {
				return false
			}
			c.Stop(3)
			c.write(1)
			result := make(chan error, 1)
			leader := c.groups[1]
			go func() { result <- leader.CallFollower(lead.Term(), 3) }()
			<-shortly(t).Done()
			early := len(result) > 0
			c.restart(3)
			err := <-result
			if !lead.Serving() {
				return false
			}
			if early || err != nil {
				t.Errorf("the call gave %v; before the follower's return: %v", err, early)
			}
			return true
		})
	})
}
