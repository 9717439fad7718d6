package node_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cluster is a set of nodes that clean often, on disks that can be made to fail.
type cluster struct {
	t     *testing.T
	ctx   context.Context
	addrs []string
	dirs  []string
	disks []*faultfs.FS
}

func start(t *testing.T, size int) *cluster {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	t.Cleanup(cancel)
	c := &cluster{t: t, ctx: ctx}
	peers := map[int32]string{}
	var ports []*node.Ports
	for i := range size {
		p, err := node.Guard{}.Bind("127.0.0.1:0", "", "127.0.0.1:0")
		must(t, err)
		ports, peers[int32(i)] = append(ports, p), p.RaftAddr()
		c.addrs, c.dirs, c.disks = append(c.addrs, p.Addr()), append(c.dirs, t.TempDir()), append(c.disks, faultfs.New(t.TempDir(), 1))
	}
	var starts errgroup.Group
	for i, p := range ports {
		starts.Go(func() error {
			n, err := node.Start(ctx, node.Config{ID: int32(i), Dir: c.dirs[i], Peers: peers, FS: c.disks[i], CleanEvery: 10 * time.Millisecond}, p)
			if err == nil {
				t.Cleanup(func() { must(t, n.Halt()) })
			}
			return err
		})
	}
	must(t, starts.Wait())
	return c
}

// fill writes 40 batches of 1 KiB, with the keys 0 and 1 in turn.
func (c *cluster) fill(topic string) {
	c.t.Helper()
	client := brokertest.Client(c.t, c.addrs, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i := range 40 {
		must(c.t, client.ProduceSync(c.ctx, kgo.KeyStringRecord(fmt.Sprint(i%2), strings.Repeat("v", 1024))).FirstErr())
	}
}

func (c *cluster) alter(topic, setting, value string) {
	c.t.Helper()
	altered, err := kadm.NewClient(brokertest.Client(c.t, c.addrs)).AlterTopicConfigs(c.ctx, []kadm.AlterConfig{{Name: setting, Value: &value}}, topic)
	must(c.t, err)
	must(c.t, altered[0].Err)
}

// awaitSize waits until every node's copy of a topic has an acceptable size.
func (c *cluster) awaitSize(topic string, acceptable func(bytes int64) bool) {
	c.t.Helper()
	for _, dataDir := range c.dirs {
		wait.For(c.t, "the size of "+topic+" in "+dataDir, func() bool {
			dirs := brokertest.ReplicaDirs(c.t, dataDir, topic)
			var bytes int64
			return len(dirs) == 1 && filepath.Walk(dirs[0], func(_ string, file fs.FileInfo, err error) error {
				if err == nil && !file.IsDir() {
					bytes += file.Size()
				}
				return err
			}) == nil && acceptable(bytes)
		})
	}
}

func full(bytes int64) bool   { return bytes > 40<<10 }
func shrunk(bytes int64) bool { return bytes < 20<<10 }

func TestRetentionFreesEveryReplica(t *testing.T) {
	c := start(t, 3)
	brokertest.CreateTopic(t, c.addrs, "events", 1, map[string]string{"segment.bytes": "4096"})
	c.fill("events")
	c.awaitSize("events", full)

	c.alter("events", "retention.ms", "1")
	c.awaitSize("events", shrunk)
	admin := kadm.NewClient(brokertest.Client(t, c.addrs))
	wait.For(t, "the start to reach the end", func() bool {
		starts, err := admin.ListStartOffsets(c.ctx, "events")
		start, _ := starts.Lookup("events", 0)
		return err == nil && start.Offset == 40
	})
}

func TestCompactionKeepsTheLastOfEachKeyOnEveryReplica(t *testing.T) {
	c := start(t, 3)
	brokertest.CreateTopic(t, c.addrs, "table", 1, map[string]string{"segment.bytes": "4096", "max.compaction.lag.ms": "1"})
	c.fill("table")
	c.awaitSize("table", full)

	c.alter("table", "cleanup.policy", "compact")
	c.awaitSize("table", shrunk)
	wait.For(t, "only the last two records to be left", func() bool {
		client := brokertest.Client(t, c.addrs, kgo.ConsumeTopics("table"))
		defer client.Close()
		var offsets []int64
		for len(offsets) == 0 || offsets[len(offsets)-1] != 39 {
			fetches := client.PollFetches(c.ctx)
			must(t, fetches.Err())
			fetches.EachRecord(func(r *kgo.Record) { offsets = append(offsets, r.Offset) })
		}
		return fmt.Sprint(offsets) == "[38 39]"
	})
}

func TestStuckCompactionsDelayNoRetention(t *testing.T) {
	c := start(t, 1)
	tables := []string{"table1", "table2"} // one for each compaction worker
	for _, name := range append(tables, "events") {
		brokertest.CreateTopic(t, c.addrs, name, 1, map[string]string{"segment.bytes": "4096", "max.compaction.lag.ms": "1"})
		c.fill(name)
	}
	var stuck atomic.Int32
	c.disks[0].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Create && strings.Contains(op.Path, "/table") {
			stuck.Add(1)
			<-c.ctx.Done()
		}
		return nil
	})
	for _, name := range tables {
		c.alter(name, "cleanup.policy", "compact")
	}
	wait.For(t, "compaction to hang", func() bool { return int(stuck.Load()) >= len(tables) })

	c.alter("events", "retention.bytes", "4096")
	c.awaitSize("events", shrunk)
}

func TestAChangedSettingHoldsForTheNextWrite(t *testing.T) {
	c := start(t, 1)
	brokertest.CreateTopic(t, c.addrs, "events", 1, nil)
	client := brokertest.Client(t, c.addrs, kgo.DefaultProduceTopic("events"))
	record := func() *kgo.Record {
		return kgo.StringRecord("a value that does not fit into 100 bytes along with its batch's header")
	}
	must(t, client.ProduceSync(c.ctx, record()).FirstErr())

	c.alter("events", "max.message.bytes", "100")
	if err := client.ProduceSync(c.ctx, record()).FirstErr(); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestMinInSyncIsCappedAtTheNumberOfReplicas(t *testing.T) {
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint(replicas), func(t *testing.T) {
			c := start(t, replicas)
			brokertest.CreateTopic(t, c.addrs, "events", 1, map[string]string{"min.insync.replicas": fmt.Sprint(replicas + 1)})
			client := brokertest.Client(t, c.addrs, kgo.DefaultProduceTopic("events"))
			must(t, client.ProduceSync(c.ctx, kgo.StringRecord("a")).FirstErr())
			c.alter("events", "min.insync.replicas", "9")
			must(t, client.ProduceSync(c.ctx, kgo.StringRecord("b")).FirstErr())
		})
	}
}

func TestToolsMayNameTopicsWithTwoUnderscores(t *testing.T) {
	c := start(t, 1)
	brokertest.CreateTopic(t, c.addrs, "__CruiseControlMetrics", 1, nil)
	for _, name := range []string{"__CruiseControlMetrics", "__debezium-heartbeat.shop"} {
		client := brokertest.Client(t, c.addrs, kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(name), kgo.ConsumeTopics(name))
		must(t, client.ProduceSync(c.ctx, kgo.StringRecord("beat")).FirstErr())
		if got := client.PollRecords(c.ctx, 1).Records(); len(got) != 1 || string(got[0].Value) != "beat" {
			t.Errorf("%s holds %v", name, got)
		}
	}
}

func TestReplicasOpenAndGoOnceTheDiskAllowsIt(t *testing.T) {
	c := start(t, 1)
	var refusals atomic.Int32
	refuse := func(kind faultfs.Kind, cause error) {
		refusals.Store(0)
		c.disks[0].Inject(func(op faultfs.Op) error {
			if op.Kind == kind && strings.Contains(op.Path, "/events-") {
				refusals.Add(1)
				return cause
			}
			return nil
		})
	}
	relent := func() {
		wait.For(t, "the disk to refuse", func() bool { return refusals.Load() > 0 })
		c.disks[0].Inject(nil)
	}
	client := brokertest.Client(t, c.addrs)

	refuse(faultfs.Mkdir, syscall.ENOSPC)
	create := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "events", NumPartitions: 1, ReplicationFactor: 1}}}
	_, err := create.RequestWith(c.ctx, client)
	must(t, err)
	relent()
	c.fill("events")

	refuse(faultfs.Remove, syscall.EIO)
	_, err = kadm.NewClient(client).DeleteTopic(c.ctx, "events")
	must(t, err)
	relent()
	wait.For(t, "the replica to go", func() bool {
		left, err := filepath.Glob(filepath.Join(c.dirs[0], "*", "events-*"))
		return err == nil && len(left) == 0
	})
}

func TestInternalTopicsAreClosedToClients(t *testing.T) {
	c := start(t, 1)
	client := brokertest.Client(t, c.addrs, kgo.DefaultProduceTopic("__consumer_offsets"))
	if err := client.ProduceSync(c.ctx, kgo.StringRecord("v")).FirstErr(); !errors.Is(err, kerr.InvalidTopicException) {
		t.Errorf("got %v", err)
	}
}
