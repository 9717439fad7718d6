package system

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

var (
	boundRecords   = flag.Int("bound-records", 1_000_000, "records of 1,000 bytes in BenchmarkBoundQueuesDisk")
	waitingRetries = flag.Int("waiting-retries", 1_000_000, "jobs that wait for a retry in BenchmarkFreshPastRetries")
	freshJobs      = flag.Int("fresh-jobs", 100_000, "jobs in each round of BenchmarkFreshPastRetries")
)

const jobHandlers = 256

// BenchmarkBoundQueuesDisk sends the same records to a new cluster with one bound queue, and to one
// with 20. Each queue takes every fourth record. Disk is the growth of the blocks in all the data
// folders, at its highest while the queues drain. That includes the journals, which more
// acknowledgements fill sooner, up to their fixed size. Goal for 1 GB: 20/1 at most 1.1.
func BenchmarkBoundQueuesDisk(b *testing.B) {
	needRoom(b, 2*int64(*boundRecords)*1000)
	one, twenty := diskWithQueues(b, 1), diskWithQueues(b, 20)
	report(b, map[string]float64{"1-queue-MB": one / mb, "20-queues-MB": twenty / mb, "20/1": twenty / one})
}

func diskWithQueues(b *testing.B, queues int) float64 {
	const regions = 4
	c := startCluster(b, replicas)
	c.createTopic(jobsTopic, basePartitions)
	before, each := c.diskUsed(), *boundRecords/regions
	var workers sync.WaitGroup
	for i := range queues {
		cfg := worker.Config{
			Brokers: c.Addrs(), Queue: fmt.Sprint("bound", i), Topics: []string{jobsTopic}, Concurrency: jobHandlers,
			Bindings: []worker.Binding{{Key: fmt.Sprint("order.*.", i%regions)}},
		}
		workers.Go(func() { c.work(cfg, each, nil) })
	}
	draining, drained := context.WithCancel(b.Context())
	go func() { workers.Wait(); drained() }()
	c.pour(each*regions, func(i int) *kgo.Record {
		r := &kgo.Record{Topic: jobsTopic, Partition: int32(i / regions % basePartitions), Value: make([]byte, 1000)}
		_, _ = rand.Read(r.Value) // it never fails
		r.Headers = []kgo.RecordHeader{{Key: routing.KeyHeader, Value: fmt.Append(nil, "order.paid.", i%regions)}}
		return r
	})
	most := c.diskUsed()
	for notify.Sleep(draining, 250*time.Millisecond, nil) {
		most = max(most, c.diskUsed())
	}
	most = max(most, c.diskUsed())
	for _, id := range c.IDs() {
		c.Kill(id)
	}
	return float64(most - before)
}

// diskUsed passes over files that vanish as it looks.
func (c *cluster) diskUsed() (bytes int64) {
	for _, id := range c.IDs() {
		_ = filepath.Walk(c.Dir(id), func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
			return nil
		})
	}
	return bytes
}

// work answers so many deliveries with result, and returns their rate from the first to the last.
func (c *cluster) work(cfg worker.Config, deliveries int, result error) float64 {
	var handled atomic.Int64
	var began, ended time.Time
	cfg.Limit = deliveries
	if err := worker.Run(c.t.Context(), cfg, func(context.Context, worker.Record) error {
		switch handled.Add(1) {
		case 1:
			began = time.Now()
		case int64(deliveries):
			ended = time.Now()
		}
		return result
	}); err != nil {
		c.t.Error(err)
	}
	return float64(deliveries) / ended.Sub(began).Seconds()
}

// BenchmarkFreshPastRetries drains fresh jobs from one partition, before and after a million others
// there have failed and wait for their retry. It then kills the partition's leader, and times the
// next fresh job. The heap is the growth of the worst broker's anonymous memory, garbage included.
// Goal: every fresh job flows, and crowded/empty is near 1.
func BenchmarkFreshPastRetries(b *testing.B) {
	c := startCluster(b, replicas)
	c.createTopic(jobsTopic, 1)
	cfg := worker.Config{Brokers: c.Addrs(), Queue: "crowded", Topics: []string{jobsTopic}, Concurrency: jobHandlers}
	drain := func(jobs int, result error) float64 {
		c.pour(jobs, func(int) *kgo.Record { return &kgo.Record{Topic: jobsTopic, Value: make([]byte, 100)} })
		return c.work(cfg, jobs, result)
	}
	freshRate := func() float64 {
		var rates samples
		for range rounds {
			rates.add(drain(*freshJobs, nil))
		}
		return rates.median()
	}
	empty, heap := freshRate(), c.heapMB()
	failed := drain(*waitingRetries, worker.RetryAfter(errors.New("not yet"), 24*time.Hour))
	crowded := freshRate()
	metrics := map[string]float64{
		"empty-jobs/s": empty, "failed/s": failed, "crowded-jobs/s": crowded, "crowded/empty": crowded / empty,
		"heap-B/waiting": c.heapMB().since(heap).max() * mb / float64(*waitingRetries),
	}

	leader, began := c.await(jobsTopic, "a leader", led)[0].Leader, time.Now()
	c.Kill(leader)
	drain(1, nil)
	metrics["failover-s"] = time.Since(began).Seconds()
	operator, err := admin.New(b.Context(), admin.Config{Brokers: c.Addrs()})
	if err != nil {
		b.Fatal(err)
	}
	defer operator.Close()
	wait.For(b, "only the failed jobs to be left", func() bool {
		q, err := operator.Queue(b.Context(), cfg.Queue)
		return err == nil && *q.Waiting == 0 && q.Retrying == int64(*waitingRetries)
	})
	report(b, metrics)
}
