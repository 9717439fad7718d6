package system

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// BenchmarkThroughput compares acks=all writes to three replicas with the rate
// at which the same disk takes three synced copies. Goals: of-disk at least 0.6,
// written/payload at most 1.2, idle-resident-MB under 50.
func BenchmarkThroughput(b *testing.B) {
	const topic = "throughput"
	size := *roundMB * mb
	needRoom(b, (2*rounds+1)*size)
	c := startCluster(b, replicas)
	c.createTopic(topic, basePartitions)
	c.writeEverywhere(topic, basePartitions)
	time.Sleep(*idleWindow / 10)
	idle := c.residentMB().max()

	written, cpu := c.diskWritten(), c.cpuSeconds()
	var disk, brokers, ratio samples
	var payload float64
	for i := range rounds {
		disk.add(syncedCopies(b, size).mbPerSecond())
		sent := c.fill(topic, size)
		c.awaitQuietDisk()
		payload += float64(sent.bytes)
		brokers.add(sent.mbPerSecond())
		ratio.add(brokers[i] / disk[i])
	}
	b.Logf("MB/s by round: disk %.0f, brokers %.0f", disk, brokers)
	report(b, map[string]float64{
		"disk-MB/s":        disk.median(),
		"brokers-MB/s":     brokers.median(),
		"of-disk":          ratio.median(),
		"written/payload":  c.diskWritten().since(written).sum() / replicas / payload,
		"cpu-s/GB":         c.cpuSeconds().since(cpu).sum() / (payload / 1e9),
		"idle-resident-MB": idle,
		"busy-heap-MB":     c.heapMB().max(),
	})
}

// syncedCopies writes three files at once, with a sync per MiB. They stay until
// the benchmark ends, so that freeing their blocks disturbs no later round.
func syncedCopies(b *testing.B, size int64) transfer {
	dir := b.TempDir()
	chunk := make([]byte, 1<<20)
	_, _ = rand.Read(chunk)
	chunks := max(1, size/int64(len(chunk)))
	var writers errgroup.Group
	began := time.Now()
	for i := range replicas {
		writers.Go(func() error {
			f, err := os.Create(filepath.Join(dir, fmt.Sprint(i)))
			if err != nil {
				return err
			}
			defer f.Close()
			for range chunks {
				if _, err := f.Write(chunk); err != nil {
					return err
				}
				if err := unix.Fdatasync(int(f.Fd())); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		b.Fatal(err)
	}
	return transfer{chunks * int64(len(chunk)), time.Since(began)}
}
