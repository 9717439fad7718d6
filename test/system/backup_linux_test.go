package system

import (
	"bytes"
	"crypto/rand"
	"flag"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

var backupMB = flag.Int64("backup-mb", 1000, "payload of the first backup in BenchmarkBackup, in MB")

const backupTopic = "backed-up"

// BenchmarkBackup backs three brokers up to a folder, adds 1% more data, backs them up again,
// and restores that into three other brokers. Goal:
//
//	bytes-second/first   at most 0.03
func BenchmarkBackup(b *testing.B) {
	size, dir := *backupMB*mb, b.TempDir()
	needRoom(b, 3*size) // two clusters and the store
	metrics := map[string]float64{}
	defer report(b, metrics)
	c := startCluster(b, replicas)
	c.createTopic(backupTopic, basePartitions)

	c.fillUnique(backupTopic, size)
	firstTook := c.command("backup", "create", "--object-store", dir)
	first := storedBytes(b, dir)
	c.fillUnique(backupTopic, size/100)
	secondTook := c.command("backup", "create", "--object-store", dir)
	both := storedBytes(b, dir)
	metrics["bytes-second/first"] = (both - first) / first
	metrics["time-second/first"] = secondTook.Seconds() / firstTook.Seconds()
	metrics["create-MB/s"] = first / mb / firstTook.Seconds()

	ends := c.ends(backupTopic)
	for _, id := range c.IDs() {
		c.Kill(id)
	}
	fresh := startCluster(b, replicas)
	metrics["restore-MB/s"] = both / mb / fresh.command("restore", "latest", "--object-store", dir).Seconds()
	fresh.await(backupTopic, "a leader", led)
	if got := fresh.ends(backupTopic); !slices.Equal(got, ends) {
		b.Errorf("the restored partitions end at %v, and not at %v", got, ends)
	}
}

// fillUnique is fill with records that all differ, so that compression saves nothing.
func (c *cluster) fillUnique(topic string, size int64) {
	producer := c.newClient(kgo.ProducerLinger(5 * time.Millisecond))
	defer producer.Close()
	promise := kgo.AbortingFirstErrPromise(producer)
	for i := range size / recordBytes {
		r := &kgo.Record{Topic: topic, Partition: int32(i % basePartitions), Value: make([]byte, recordBytes)}
		_, _ = rand.Read(r.Value)
		producer.Produce(c.t.Context(), r, promise.Promise())
	}
	if err := promise.Err(); err != nil {
		c.t.Fatal(err)
	}
}

// command runs raftwood against the cluster, and returns how long it took.
func (c *cluster) command(args ...string) time.Duration {
	began := time.Now()
	out, err := exec.CommandContext(c.t.Context(), c.Binary(), append(args, "--brokers", strings.Join(c.Addrs(), ","))...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("raftwood %s: %v\n%s", args[0], err, out)
	}
	c.t.Logf("%s", bytes.TrimSpace(out))
	return time.Since(began)
}

func storedBytes(t testing.TB, dir string) (total float64) {
	for object, err := range objects.Folder(dir).List(t.Context(), "", "") {
		if err != nil {
			t.Fatal(err)
		}
		total += float64(object.Bytes)
	}
	return total
}
