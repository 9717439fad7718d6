package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// lone is one broker with the topics jobs, which has one record, and dead.
type lone struct {
	*Node
	t   *testing.T
	ctx context.Context
	cl  *kgo.Client
}

func (n lone) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func startLone(t *testing.T, cfg Config) lone {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	n := lone{t: t, ctx: ctx}
	ports, err := Guard{}.Bind("127.0.0.1:0", "", "")
	n.check(err)
	cfg.ID, cfg.Dir = 1, cmp.Or(cfg.Dir, t.TempDir())
	n.Node, err = Start(ctx, cfg, ports)
	n.check(err)
	t.Cleanup(func() { n.check(n.Halt()) })
	for i, name := range []string{"jobs", "dead"} {
		create := &controller.Create{Topic: name, ID: [16]byte{byte(i + 1), 1}, Partitions: 1, Replicas: 1}
		n.check(n.controller.Submit(ctx, []controller.Operation{{Create: create}}, controller.Options{})[0])
	}
	n.cl, err = kgo.NewClient(kgo.SeedBrokers(n.Addr()), kgo.MetadataMinAge(10*time.Millisecond))
	n.check(err)
	t.Cleanup(n.cl.Close)
	n.check(n.cl.ProduceSync(ctx, &kgo.Record{Topic: "jobs"}).FirstErr())
	return n
}

// The first release would drop the count, and its replicas would then differ.
func TestALossIsNotStoredAtLevel1(t *testing.T) {
	n := startLone(t, Config{MaxLevel: formats.Level1, CleanEvery: 10 * time.Millisecond})
	wait.For(t, "the queue's coordinator", func() bool {
		return n.queues.Seek(n.ctx, "q", []*queue.Seek{{Partition: queue.Partition{Topic: [16]byte{1, 1}}}}) == nil
	})
	jobs, err := n.replicas.Partition("jobs", 0)
	n.check(err)
	_, err = jobs.DeleteRecords(n.ctx, 1)
	n.check(err)
	var stored []byte
	wait.For(t, "the queue to move up", func() bool {
		stored = nil
		for shard := range int32(controller.QueuesPartitions) {
			stored = append(stored, n.queues.Machine(shard).Freeze()()...)
		}
		return bytes.Contains(stored, []byte(`"start":1`))
	})
	if bytes.Contains(stored, []byte("lost")) {
		t.Errorf("the shards hold %q", stored)
	}
}

func TestADeadLetterPartitionDropsTheCursorsOfDeletedQueues(t *testing.T) {
	n := startLone(t, Config{})
	ctx, cl, check := n.ctx, n.cl, n.check
	var cursors int
	for i, queue := range []string{"kept", "a", "b", "c", "last"} {
		cfg := worker.Config{Brokers: []string{n.Addr()}, Queue: queue, Topics: []string{"jobs"}, DeadLetters: "dead", Limit: 1}
		check(worker.Run(ctx, cfg, func(context.Context, worker.Record) error { return worker.Permanent(errors.New("no")) }))
		wait.For(t, "the letter of "+queue, func() bool {
			all, err := n.queues.Describe(ctx, queue, nil)
			return err == nil && len(all) == 1 && all[0].Dead == 1 && all[0].Owed == 0
		})
		dead, err := n.replicas.Partition("dead", 0)
		check(err)
		offsets, err := dead.Offsets(-1)
		if check(err); offsets.HighWatermark != int64(i+1) {
			t.Fatalf("%d queues wrote %d letters", i+1, offsets.HighWatermark)
		}
		cursors = len(dead.Sources())
		if len(queue) == 1 {
			forget := kmsg.DeleteShareGroupOffsetsRequest{GroupID: queue, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "jobs"}}}
			resp, err := forget.RequestWith(ctx, cl)
			check(err)
			check(kerr.ErrorForCode(resp.ErrorCode))
		}
	}
	if cursors != 2 {
		t.Errorf("two queues are left, and %d cursors", cursors)
	}
}
