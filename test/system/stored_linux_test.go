package system

import (
	"fmt"
	"testing"
	"time"
)

const storedTopic = "stored"

// BenchmarkStored fills three brokers once, and measures what the stored data
// costs them. Goals for 20 GB:
//
//	append-full/empty, read-full/empty    at least 0.9
//	restart-full/tenth, heap-full/tenth   at most 1.5
//	p99-replay/quiet                      at most 3, with no elections
func BenchmarkStored(b *testing.B) {
	round, full := *roundMB*mb/2, *storedMB*mb
	if room := capacity(b) - (2*rounds+1)*round; room < full {
		needRoom(b, 20*round)
		b.Logf("the disk is short: storing %d MB, not %d MB", room/mb, full/mb)
		full = room
	}
	metrics := map[string]float64{"stored-GB": float64(full) / 1e9}
	defer report(b, metrics)
	c := startCluster(b, replicas)
	c.createTopic(storedTopic, basePartitions)

	stored := c.fill(storedTopic, full/10).bytes
	tenth := c.measureRestarts()
	metrics["fill-MB/s"] = c.fill(storedTopic, full-stored).mbPerSecond()
	for name, whole := range c.measureRestarts() {
		b.Logf("%s: %.1f with a tenth, %.1f when full", name, tenth[name], whole)
		metrics[name+"-full/tenth"] = whole / tenth[name]
	}
	c.compareWithEmpty(round, metrics)
	c.measureColdReplay(metrics)
}

// measureRestarts kills each broker in turn. It gives medians of the heap in MB
// before and after, and of the milliseconds from the new process's start until
// it serves, and until it is back in sync everywhere.
func (c *cluster) measureRestarts() map[string]float64 {
	c.awaitQuietDisk()
	busyHeap := samples(c.heapMB())
	var serving, rejoined samples
	for _, id := range c.IDs() {
		c.Kill(id)
		c.await(storedTopic, "dropped the killed broker", without(id))
		began := time.Now()
		c.Restart(id)
		serving.add(time.Since(began).Seconds() * 1000)
		c.await(storedTopic, "all replicas in sync", inSync)
		rejoined.add(time.Since(began).Seconds() * 1000)
	}
	c.reconnect()
	c.await(storedTopic, "its preferred leader", balanced)
	return map[string]float64{
		"restart":        serving.median(),
		"rejoin":         rejoined.median(),
		"heap":           busyHeap.median(),
		"restarted-heap": samples(c.heapMB()).median(),
	}
}

// compareWithEmpty alternates between the full log and empty ones in a second
// cluster. A disk's speed drifts too much to compare with figures from before the fill.
func (c *cluster) compareWithEmpty(size int64, metrics map[string]float64) {
	fresh := startCluster(c.t, replicas)
	var appends, reads, appendRatio, readRatio samples
	for i := range rounds {
		topic := fmt.Sprint("empty-", i)
		fresh.createTopic(topic, basePartitions)
		emptyAppend, emptyRead := fresh.appendAndRead(topic, size)
		fullAppend, fullRead := c.appendAndRead(storedTopic, size)
		c.t.Logf("MB/s, empty and full: append %.0f and %.0f, read %.0f and %.0f", emptyAppend, fullAppend, emptyRead, fullRead)
		appends.add(fullAppend)
		reads.add(fullRead)
		appendRatio.add(fullAppend / emptyAppend)
		readRatio.add(fullRead / emptyRead)
	}
	for _, id := range fresh.IDs() {
		fresh.Kill(id)
	}
	metrics["append-full-MB/s"] = appends.median()
	metrics["read-full-MB/s"] = reads.median()
	metrics["append-full/empty"] = appendRatio.median()
	metrics["read-full/empty"] = readRatio.median()
}

// appendAndRead gives the MB/s of appending to a topic, and of reading that back from the page cache.
func (c *cluster) appendAndRead(topic string, size int64) (appended, read float64) {
	c.await(topic, "its preferred leader", balanced)
	from := c.ends(topic)
	appended = c.fill(topic, size).mbPerSecond()
	c.awaitQuietDisk()
	to := c.ends(topic)
	var passes samples
	for range 5 { // one pass is too short to time
		pass, err := c.read(c.t.Context(), topic, from, to)
		if err != nil {
			c.t.Fatal(err)
		}
		passes.add(pass.mbPerSecond())
	}
	return appended, passes.median()
}
