package node

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/controller"
	"github.com/raftwood/raftwood/internal/wait"
	"github.com/raftwood/raftwood/worker"
)

func TestADeadLetterPartitionDropsTheCursorsOfDeletedQueues(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ports, err := Bind("127.0.0.1:0", "", "")
	check(err)
	n, err := Start(ctx, Config{ID: 1, Dir: t.TempDir()}, ports)
	check(err)
	defer func() { check(n.Halt()) }()
	for i, name := range []string{"jobs", "dead"} {
		create := &controller.Create{Topic: name, ID: [16]byte{byte(i + 1), 1}, Partitions: 1, Replicas: 1}
		check(n.controller.Submit(ctx, []controller.Operation{{Create: create}}, controller.Options{})[0])
	}
	cl, err := kgo.NewClient(kgo.SeedBrokers(n.Addr()), kgo.MetadataMinAge(10*time.Millisecond))
	check(err)
	defer cl.Close()
	check(cl.ProduceSync(ctx, &kgo.Record{Topic: "jobs"}).FirstErr())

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
		if check(err); offsets.End != int64(i+1) {
			t.Fatalf("%d queues wrote %d letters", i+1, offsets.End)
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
