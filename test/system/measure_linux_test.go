package system

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sys/unix"
)

var (
	roundMB        = flag.Int64("round-mb", 500, "payload of each timed round of writes, in MB")
	storedMB       = flag.Int64("stored-mb", 20_000, "payload that each broker holds when full, in MB")
	idlePartitions = flag.Int("idle-partitions", 1000, "partitions in BenchmarkManyPartitions")
	busyPartitions = flag.Int("busy-partitions", 100, "partitions in BenchmarkBusyPartitions")
	idleWindow     = flag.Duration("idle-window", 30*time.Second, "how long idle brokers are watched")
	latencyWindow  = flag.Duration("latency-window", 3*time.Second, "length of each round of latency samples")
)

const (
	mb             = 1_000_000
	rounds         = 3
	replicas       = 3
	basePartitions = 6
)

// capacity is how much payload the temporary folder has room for, at three replicas.
func capacity(b *testing.B) int64 {
	b.Helper()
	const reserve, overhead = 2000 * mb, 1.05
	var disk unix.Statfs_t
	if err := unix.Statfs(b.TempDir(), &disk); err != nil {
		b.Fatal(err)
	}
	if disk.Type == unix.TMPFS_MAGIC {
		b.Fatal("the temporary folder is in memory: point TMPDIR at a disk")
	}
	return int64((float64(disk.Bavail)*float64(disk.Bsize) - reserve) / overhead / replicas)
}

func needRoom(b *testing.B, payload int64) {
	b.Helper()
	if room := capacity(b); room < payload {
		b.Fatalf("the disk has room for %d MB of payload, not %d MB: lower -round-mb", max(0, room/mb), payload/mb)
	}
}

// report publishes a benchmark's results in place of its running time, which means nothing here.
func report(b *testing.B, metrics map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range metrics {
		b.ReportMetric(value, unit)
	}
}

// samples holds one measurement a round.
type samples []float64

func (s *samples) add(v float64)  { *s = append(*s, v) }
func (s samples) median() float64 { return quantile(s, 0.5) }

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// usage holds a figure for each broker.
type usage []float64

func (u usage) max() float64 { return slices.Max(u) }

func (u usage) sum() (total float64) {
	for _, v := range u {
		total += v
	}
	return total
}

func (u usage) since(earlier usage) usage {
	grown := slices.Clone(u)
	for i := range grown {
		grown[i] -= earlier[i]
	}
	return grown
}

// fromProc reads a file of each broker under /proc, and adds up the numbers that pick finds in it.
func (c *cluster) fromProc(file string, scale float64, pick func(text string) []string) usage {
	c.t.Helper()
	var u usage
	for _, id := range c.IDs() {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", c.PID(id), file))
		if err != nil {
			c.t.Fatal(err)
		}
		var total float64
		for _, field := range pick(string(text)) {
			n, err := strconv.ParseFloat(field, 64)
			if err != nil {
				c.t.Fatal(err)
			}
			total += n
		}
		u = append(u, total*scale)
	}
	return u
}

func labelled(label string) func(string) []string {
	return func(text string) []string {
		_, rest, _ := strings.Cut(text, "\n"+label+":")
		return strings.Fields(rest)[:1]
	}
}

func (c *cluster) residentMB() usage  { return c.fromProc("status", 1024.0/mb, labelled("VmRSS")) }
func (c *cluster) heapMB() usage      { return c.fromProc("status", 1024.0/mb, labelled("RssAnon")) }
func (c *cluster) diskWritten() usage { return c.fromProc("io", 1, labelled("write_bytes")) }
func (c *cluster) diskRead() usage    { return c.fromProc("io", 1, labelled("read_bytes")) }

func (c *cluster) cpuSeconds() usage {
	const tick = 0.01 // USER_HZ is 100
	return c.fromProc("stat", tick, func(text string) []string {
		return strings.Fields(text[strings.LastIndexByte(text, ')')+1:])[11:13] // utime and stime
	})
}

// reconnect drops the connections that restarts have broken, since the load generator never retries.
func (c *cluster) reconnect() {
	c.client.Close()
	c.client = c.newClient()
}

// awaitQuietDisk waits for the replicas that an acknowledgement did not wait for.
func (c *cluster) awaitQuietDisk() {
	c.t.Helper()
	for written := -1.0 * mb; c.diskWritten().sum()-written >= mb/10; time.Sleep(100 * time.Millisecond) {
		written = c.diskWritten().sum()
	}
}

// epochs adds up a topic's leader epochs. Each election raises the sum by at least one.
func (c *cluster) epochs(topic string) (sum float64) {
	c.t.Helper()
	for _, p := range c.await(topic, "a leader", led) {
		sum += float64(p.LeaderEpoch)
	}
	return sum
}

// ends returns a topic's end offsets, indexed by partition.
func (c *cluster) ends(topic string) []int64 {
	c.t.Helper()
	listed, err := kadm.NewClient(c.client).ListEndOffsets(c.t.Context(), topic)
	if err == nil {
		err = listed.Error()
	}
	if err != nil {
		c.t.Fatal(err)
	}
	ends := make([]int64, len(listed[topic]))
	listed.Each(func(o kadm.ListedOffset) { ends[o.Partition] = o.Offset })
	return ends
}
