package system

import (
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"
)

// measureColdReplay times a steady producer alone, and beside a consumer that
// reads the same topic from the disk as fast as it can.
func (c *cluster) measureColdReplay(metrics map[string]float64) {
	c.restartCold()
	c.await(storedTopic, "its preferred leader", balanced)
	ends := c.ends(storedTopic)
	epochs, diskRead := c.epochs(storedTopic), c.diskRead()
	producer := c.newClient(kgo.DefaultProduceTopic(storedTopic))
	window := func(d time.Duration) context.Context {
		ctx, cancel := context.WithTimeout(c.t.Context(), d)
		c.t.Cleanup(cancel)
		return ctx
	}
	c.produceP99(window(*latencyWindow/6), producer) // opens its connections

	var quiet, disturbed, ratio, replayRate samples
	var replayed int64
	for i := range rounds {
		quiet.add(c.produceP99(window(*latencyWindow), producer))

		// Each round has its own part of the log, which is still cold.
		from, to := make([]int64, len(ends)), make([]int64, len(ends))
		for p, end := range ends {
			from[p], to[p] = end*int64(i)/rounds, end*int64(i+1)/rounds
		}
		replaying, replayEnded := context.WithCancel(window(*latencyWindow))
		var replay sync.WaitGroup
		replay.Go(func() {
			defer replayEnded()
			read, err := c.read(replaying, storedTopic, from, to)
			if err != nil {
				c.t.Error(err)
			}
			replayed += read.bytes
			replayRate.add(read.mbPerSecond())
		})
		disturbed.add(c.produceP99(replaying, producer))
		replay.Wait()
		ratio.add(disturbed[i] / quiet[i])
	}
	c.t.Logf("p99 in ms by round: quiet %.1f, during the replay %.1f", quiet, disturbed)
	metrics["p99-quiet-ms"] = quiet.median()
	metrics["p99-replay-ms"] = disturbed.median()
	metrics["p99-replay/quiet"] = ratio.median()
	metrics["replay-MB/s"] = replayRate.median()
	metrics["replay-elections"] = c.epochs(storedTopic) - epochs
	metrics["replay-from-disk"] = c.diskRead().since(diskRead).sum() / float64(replayed) // below 1, the log was not cold
}

// restartCold drops the brokers' files from the page cache while no process maps them.
func (c *cluster) restartCold() {
	c.t.Helper()
	for _, id := range c.IDs() {
		c.Terminate(id)
	}
	for _, id := range c.IDs() {
		if err := dropCached(c.Dir(id)); err != nil {
			c.t.Fatal(err)
		}
	}
	for _, id := range c.IDs() {
		c.Launch(id)
	}
	c.AwaitAll()
	c.reconnect()
}

// dropCached drops the files below a folder from the page cache.
func dropCached(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := f.Sync(); err != nil { // dirty pages would stay
			return err
		}
		return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
	})
}

// produceP99 sends a record every 2 ms until ctx ends, and gives the 99th
// percentile of their latency in ms. A record's time runs from when it was due,
// so a stall counts against every record that it held up.
func (c *cluster) produceP99(ctx context.Context, producer *kgo.Client) float64 {
	const interval = 2 * time.Millisecond
	value := make([]byte, recordBytes)
	_, _ = rand.Read(value)
	var latencies []float64 // kgo runs callbacks one at a time
	var pending sync.WaitGroup
	began := time.Now()
	for n := 0; n == 0 || ctx.Err() == nil; n++ {
		due := began.Add(time.Duration(n) * interval)
		time.Sleep(time.Until(due))
		pending.Add(1)
		producer.Produce(c.t.Context(), &kgo.Record{Partition: int32(n % basePartitions), Value: value}, func(_ *kgo.Record, err error) {
			defer pending.Done()
			if err != nil {
				c.t.Error(err)
			}
			latencies = append(latencies, time.Since(due).Seconds()*1000)
		})
	}
	pending.Wait()
	return quantile(latencies, 0.99)
}
