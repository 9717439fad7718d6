package system

import (
	"testing"
	"time"
)

// BenchmarkManyPartitions creates partitions of three replicas, leaves them
// idle, and kills a broker under them. Goals for 1,000: create-s at most 10,
// idle-%core at most 5, idle-resident-MB at most 200, no idle or needless elections,
// failover-s at most 3. The figures for a broker are those of the worst one.
func BenchmarkManyPartitions(b *testing.B) {
	const topic = "many"
	needRoom(b, int64(*idlePartitions)*mb)
	c := startCluster(b, replicas)
	timed := func(fn func()) float64 {
		began := time.Now()
		fn()
		return time.Since(began).Seconds()
	}
	metrics := map[string]float64{}
	defer report(b, metrics)

	metrics["create-s"] = timed(func() {
		c.requestTopic(topic, *idlePartitions)
		c.writeEverywhere(topic, *idlePartitions)
	})

	c.await(topic, "its preferred leader", balanced)
	time.Sleep(*idleWindow / 6) // what follows the last writes is not idleness
	epochs, cpu := c.epochs(topic), c.cpuSeconds()
	time.Sleep(*idleWindow)
	metrics["idle-%core"] = 100 * c.cpuSeconds().since(cpu).max() / idleWindow.Seconds()
	metrics["idle-resident-MB"] = c.residentMB().max()
	metrics["idle-heap-MB"] = c.heapMB().max()
	metrics["idle-elections"] = c.epochs(topic) - epochs

	metrics["failover-s"] = timed(func() {
		c.Kill(1)
		c.writeEverywhere(topic, *idlePartitions)
	})
	epochs = c.epochs(topic)
	var states []partitionState
	metrics["return-and-rebalance-s"] = timed(func() {
		c.Restart(1)
		states = c.await(topic, "its preferred leader again", balanced)
	})
	metrics["needless-return-elections"] = c.epochs(topic) - epochs - float64(len(byLeader(states)[1]))
}

// BenchmarkRestartWithAFullJournal kills each broker in turn, just as small writes to all
// partitions have filled its journal to where it is trimmed. Goal for 1,000: restart-s at most 3.
func BenchmarkRestartWithAFullJournal(b *testing.B) {
	const topic, journaled = "busy", 32 << 20
	needRoom(b, int64(*idlePartitions)*mb)
	c := startCluster(b, replicas)
	c.createTopic(topic, *idlePartitions)
	var restarts samples
	for _, id := range c.IDs() {
		c.fill(topic, journaled)
		c.Kill(id)
		c.await(topic, "dropped the killed broker", without(id))
		began := time.Now()
		c.Restart(id)
		restarts.add(time.Since(began).Seconds())
		c.reconnect()
	}
	report(b, map[string]float64{"restart-s": restarts.median(), "worst-restart-s": usage(restarts).max()})
}

// BenchmarkBusyPartitions spreads the same requests over many partitions and
// over six. Goal for 100: many/few at least 0.8.
func BenchmarkBusyPartitions(b *testing.B) {
	size := *roundMB * mb
	needRoom(b, (2*rounds+1)*size)
	c := startCluster(b, replicas)
	c.createTopic("few", basePartitions)
	c.createTopic("many", *busyPartitions)

	var few, many, ratio samples
	for i := range rounds {
		few.add(c.fill("few", size).mbPerSecond())
		c.awaitQuietDisk()
		many.add(c.fill("many", size).mbPerSecond())
		c.awaitQuietDisk()
		ratio.add(many[i] / few[i])
	}
	b.Logf("MB/s by round: few %.0f, many %.0f", few, many)
	report(b, map[string]float64{"few-MB/s": few.median(), "many-MB/s": many.median(), "many/few": ratio.median()})
}
