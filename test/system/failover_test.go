package system

import (
	"net"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestKilledLeadersLoseNothing(t *testing.T) {
	t.Parallel()
	const topic, partitions, kills = "ledger", 3, 4
	c := startCluster(t, 3)
	c.createTopic(topic, partitions)
	load := startLedger(c, topic, partitions)

	for round := range kills {
		load.awaitProgress(200)
		leader := c.await(topic, "all replicas in sync", inSync)[round%partitions].Leader
		killed := time.Now()
		c.Kill(leader)
		load.awaitProgress(1)
		pause := time.Since(killed)
		t.Logf("writes resumed %v after broker %d was killed", pause.Round(time.Millisecond), leader)
		if pause > 2*time.Second {
			t.Error("writes must resume within 2s")
		}
		load.awaitProgress(200) // so that it has something to catch up on
		c.Restart(leader)
	}

	for _, id := range c.IDs() {
		c.Kill(id)
	}
	for _, id := range c.IDs() {
		c.Launch(id)
	}
	load.awaitProgress(200)
	load.audit()
}

func TestTerminatedBrokerHandsLeadershipOver(t *testing.T) {
	t.Parallel()
	const topic, partitions = "ledger", 6
	c := startCluster(t, 3)
	c.createTopic(topic, partitions)
	load := startLedger(c, topic, partitions)
	load.awaitProgress(200)
	const leaving = 1
	// Each survivor is asked what it leads itself, which no delayed news can blur.
	ledBySurvivors := func() (count int) {
		for _, id := range []int32{2, 3} {
			states, err := describe(t.Context(), c.client.SeedBrokers()[id-1], topic)
			if err != nil {
				t.Fatal(err)
			}
			for _, p := range states {
				if p.Leader == id {
					count++
				}
			}
		}
		return count
	}
	if ledBySurvivors() == partitions {
		t.Fatalf("broker %d has nothing to hand over", leaving)
	}

	c.Terminate(leaving)

	// No waiting: an election that began with the exit could not be over yet.
	if count := ledBySurvivors(); count != partitions {
		t.Errorf("at the exit, the others led %d of %d partitions", count, partitions)
	}
	load.awaitProgress(200)
	load.audit()
}

func TestBrokersStartInAnyOrder(t *testing.T) {
	t.Parallel()
	c := observe(t, proctest.New(t, 3))
	startInTurn := func(order ...int32) {
		for _, id := range order {
			c.Launch(id)
			wait.For(t, "the broker to open its port", func() bool {
				conn, err := net.Dial("tcp", c.Addrs()[id-1])
				return err == nil && conn.Close() == nil
			})
		}
	}

	startInTurn(3, 1, 2)
	c.AwaitAll()
	c.createTopic("ledger", 3)
	load := startLedger(c, "ledger", 3)
	load.awaitProgress(10)

	for _, id := range c.IDs() {
		c.Kill(id)
	}
	startInTurn(2, 3)
	load.awaitProgress(10) // once founded, a majority is enough
	c.Restart(1)
	c.await("ledger", "all replicas in sync", inSync)
	load.audit()
}
