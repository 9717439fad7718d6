package system

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/connect"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/s3test"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var (
	tieredMB    = flag.Int64("tiered-mb", 1500, "payload that the benchmarks of tiered storage write, in MB")
	tieredStore = flag.String("tiered-store", "", "their object store: a folder, or s3://BUCKET with the AWS_ variables (default: a folder on the brokers' disk)")
	tieredWeed  = flag.Bool("tiered-seaweedfs", false, "use a SeaweedFS of their own instead, on loopback")
)

// tieredCluster is three brokers with an object store.
type tieredCluster struct {
	*cluster
	store      connect.Config
	storeFlags []string
	files      string // the folder of the store's files, if they are the benchmark's own
}

func startTiered(b *testing.B) tieredCluster {
	var c tieredCluster
	if *tieredWeed {
		server := s3test.Start(b)
		c.store, c.storeFlags, c.files = server.Config("tiered"), server.Flags("tiered"), server.Dir
	} else {
		if *tieredStore == "" {
			c.files = b.TempDir()
		}
		c.store.Location = cmp.Or(*tieredStore, c.files)
		c.storeFlags = []string{"--object-store", c.store.Location}
	}
	c.cluster = observe(b, proctest.Start(b, replicas, c.flags()...))
	return c
}

func (c tieredCluster) flags() []string {
	return append(slices.Clone(c.storeFlags), "--tiered-upload-after", "1s")
}

func (c tieredCluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// create makes a topic with segments of 16 MiB, so that its local part can be small.
func (c tieredCluster) create(topic string, settings map[string]string) {
	settings["segment.bytes"] = fmt.Sprint(16 << 20)
	brokertest.CreateTopic(c.t, c.Addrs(), topic, basePartitions, settings)
	c.await(topic, "its preferred leader", balanced)
}

func tiered(localRetention, value string) map[string]string {
	return map[string]string{"remote.storage.enable": "true", localRetention: value}
}

// awaitTier waits until every partition of a topic is as wanted.
func (c tieredCluster) awaitTier(topic, what string, want func(admin.PartitionReport) bool) {
	wait.For(c.t, what, func() bool {
		report, err := admin.Wrap(c.client).Topic(c.t.Context(), topic)
		return err == nil && !slices.ContainsFunc(report.Partitions, func(p admin.PartitionReport) bool { return p.Tiered == nil || !want(p) })
	})
}

func uploaded(p admin.PartitionReport) bool { return p.Tiered.End != nil && *p.Tiered.End == *p.End }
func evicted(p admin.PartitionReport) bool  { return p.Tiered.LocalStart == *p.End }

// BenchmarkTieredWrites alternates between a topic that is tiered and one that is not. Goal:
//
//	writes-on/off    at least 0.8
//
// uploaded-on is the share of a round that was in the store when its last write was acknowledged.
// Well below 1, the rounds are too short to show the cost of uploads, or the store is too slow.
func BenchmarkTieredWrites(b *testing.B) {
	needRoom(b, *tieredMB*mb*2)
	c, size := startTiered(b), *tieredMB*mb/2
	var on, off, ratio, share samples
	for i := range rounds {
		plain, stored := fmt.Sprint("off-", i), fmt.Sprint("on-", i)
		c.create(plain, map[string]string{})
		c.create(stored, tiered("local.retention.ms", "-2"))
		off.add(c.fill(plain, size).mbPerSecond())
		c.awaitQuietDisk()
		written := c.fill(stored, size)
		report, err := admin.Wrap(c.client).Topic(b.Context(), stored)
		c.must(err)
		var inStore int64
		for _, p := range report.Partitions {
			inStore += p.Tiered.TieredBytes
		}
		on.add(written.mbPerSecond())
		ratio.add(on[i] / off[i])
		share.add(float64(inStore) / float64(written.bytes))
		c.awaitTier(stored, "the uploads", uploaded)
		_, err = kadm.NewClient(c.client).DeleteTopics(b.Context(), plain, stored)
		c.must(err)
		c.awaitQuietDisk()
	}
	b.Logf("MB/s by round: off %.0f, on %.0f", off, on)
	report(b, map[string]float64{"off-MB/s": off.median(), "on-MB/s": on.median(), "writes-on/off": ratio.median(), "uploaded-on": share.median()})
}

// BenchmarkTieredReplay reads a topic that is only in the store, alone and beside a steady producer.
// The download gets the same objects whole, with a stream for each broker. Goals:
//
//	replay/download     at least 0.7
//	p99-replay/quiet    at most 2
func BenchmarkTieredReplay(b *testing.B) {
	const live = "live"
	needRoom(b, *tieredMB*mb*4/3)
	c := startTiered(b)
	c.create(storedTopic, tiered("local.retention.ms", "0"))
	c.create(live, map[string]string{})
	c.fill(storedTopic, *tieredMB*mb)
	c.awaitTier(storedTopic, "the eviction", evicted)
	c.awaitQuietDisk()
	ends := c.ends(storedTopic)
	replay := func(ctx context.Context) transfer {
		read, err := c.read(ctx, storedTopic, make([]int64, len(ends)), ends)
		if err != nil {
			b.Error(err)
		}
		return read
	}
	producer := c.newClient(kgo.DefaultProduceTopic(live))
	window := func() context.Context {
		ctx, cancel := context.WithTimeout(b.Context(), *latencyWindow)
		b.Cleanup(cancel)
		return ctx
	}
	c.produceP99(window(), producer) // opens its connections

	var downloads, replays, rate, quiet, disturbed, latency samples
	for i := range rounds {
		c.chill()
		downloads.add(c.download(storedTopic).mbPerSecond())
		c.chill()
		replays.add(replay(b.Context()).mbPerSecond())
		rate.add(replays[i] / downloads[i])

		c.chill()
		quiet.add(c.produceP99(window(), producer))
		replaying, ended := context.WithCancel(window())
		var reader sync.WaitGroup
		reader.Go(func() { defer ended(); replay(replaying) })
		disturbed.add(c.produceP99(replaying, producer))
		reader.Wait()
		latency.add(disturbed[i] / quiet[i])
	}
	b.Logf("by round: download %.0f and replay %.0f MB/s; p99 quiet %.1f and during the replay %.1f ms", downloads, replays, quiet, disturbed)
	report(b, map[string]float64{
		"download-MB/s": downloads.median(), "replay-MB/s": replays.median(), "replay/download": rate.median(),
		"p99-quiet-ms": quiet.median(), "p99-replay-ms": disturbed.median(), "p99-replay/quiet": latency.median(),
	})
}

// chill drops the store's files from the page cache.
func (c tieredCluster) chill() {
	if c.files != "" {
		c.must(dropCached(c.files))
	}
}

func (c tieredCluster) download(topic string) transfer {
	ctx := c.t.Context()
	store, err := connect.Open(c.store)
	c.must(err)
	metadata, err := kadm.NewClient(c.client).Metadata(ctx, topic)
	c.must(err)
	var found []objects.Object
	for object, err := range store.List(ctx, remote.TopicPrefix(metadata.Cluster, metadata.Topics[topic].ID), "") {
		c.must(err)
		found = append(found, object)
	}
	var bytes atomic.Int64
	var streams errgroup.Group
	began := time.Now()
	for stream := range replicas {
		streams.Go(func() error {
			var buffer []byte // reused, so that the download is not timed by the garbage collector
			for i := stream; i < len(found); i += replicas {
				buffer = slices.Grow(buffer[:0], int(found[i].Bytes))[:found[i].Bytes]
				if err := store.ReadAt(ctx, found[i].Key, buffer, 0); err != nil {
					return err
				}
				bytes.Add(found[i].Bytes)
			}
			return nil
		})
	}
	c.must(streams.Wait())
	return transfer{bytes.Load(), time.Since(began)}
}

// BenchmarkTieredHistory compares two clusters that keep the same local tail, one with ten times the
// other's history. Goals:
//
//	join-full/tenth, restart-full/tenth, heap-full/tenth    at most 1.5
func BenchmarkTieredHistory(b *testing.B) {
	needRoom(b, *tieredMB*mb*4/3)
	tenth, metrics := measureHistory(b, *tieredMB*mb/10), map[string]float64{}
	for name, whole := range measureHistory(b, *tieredMB*mb) {
		b.Logf("%s: %.1f with a tenth, %.1f when full", name, tenth[name], whole)
		metrics[name+"-full/tenth"] = whole / tenth[name]
	}
	report(b, metrics)
}

// measureHistory adds to measureRestarts the milliseconds from a new broker's start until it has a
// replica of every partition.
func measureHistory(b *testing.B, history int64) map[string]float64 {
	ctx, c := b.Context(), startTiered(b)
	c.create(storedTopic, tiered("local.retention.ms", "0"))
	c.fill(storedTopic, history)
	c.awaitTier(storedTopic, "the eviction", evicted)
	c.must(admin.Wrap(c.client).AlterTopic(ctx, storedTopic, admin.TopicChanges{Reset: []string{"local.retention.ms"}}))
	c.fill(storedTopic, *tieredMB*mb/20)
	c.awaitTier(storedTopic, "the upload of the tail", uploaded)
	measured := c.measureRestarts()

	own := admin.Wrap(c.newClient(kgo.MaxVersions(nil)))
	status, err := own.Cluster(ctx)
	c.must(err)
	id, moves := c.Add(), kadm.AlterPartitionAssignmentsReq{}
	c.AddFlags(id, append(c.flags(), "--raft", proctest.ReserveAddr(b), "--join", status.Brokers[0].Raft)...)
	for _, p := range c.await(storedTopic, "a leader", led) {
		moves.Assign(storedTopic, p.Partition, append(p.Replicas[:replicas-1], id))
	}
	began := time.Now()
	c.Restart(id)
	moved, err := kadm.NewClient(c.client).AlterPartitionAssignments(ctx, moves)
	c.must(cmp.Or(err, moved.Error()))
	c.await(storedTopic, "a replica on the new broker", func(p partitionState) bool { return slices.Contains(p.ISR, id) })
	measured["join"] = time.Since(began).Seconds() * 1000
	for _, id := range c.IDs() {
		c.Kill(id)
	}
	return measured
}
