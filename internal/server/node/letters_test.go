package node

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// shortageLog notes whether a line has blamed too few replicas.
type shortageLog struct{ seen atomic.Bool }

func (l *shortageLog) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("min.insync.replicas is 2")) {
		l.seen.Store(true)
	}
	return len(line), nil
}

func TestDeadLettersWaitForTheirTopicsMinInSync(t *testing.T) {
	var logged shortageLog
	n := startLone(t, Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	// The worker's first letter would change the topic's retention, and so put its settings back.
	keep := &controller.Configure{Topic: "dead", Edits: []topic.Edit{{Name: "retention.ms", Value: "-1"}}}
	n.check(n.controller.Submit(n.ctx, []controller.Operation{{Configure: keep}}, controller.Options{})[0])
	var dead *partition.Partition
	wait.For(t, "the dead-letter partition", func() bool { dead, _ = n.replicas.Partition("dead", 0); return dead != nil })
	// A setting would be capped at the one replica, so this stands in for a second that is down.
	require := func(replicas int) { dead.Configure(topic.Settings{MinInSync: replicas}) }
	expect := func(owed int, written int64) {
		t.Helper()
		wait.For(t, "the count of letters owed", func() bool {
			all, err := n.queues.Describe(n.ctx, "q", nil)
			return err == nil && len(all) == 1 && all[0].Dead == 1 && int(all[0].Owed) == owed
		})
		offsets, err := dead.Offsets(-1)
		if n.check(err); offsets.HighWatermark != written {
			t.Fatalf("%d letters are written, want %d", offsets.HighWatermark, written)
		}
	}

	require(2)
	cfg := worker.Config{Brokers: []string{n.Addr()}, Queue: "q", Topics: []string{"jobs"}, DeadLetters: "dead", Limit: 1}
	n.check(worker.Run(n.ctx, cfg, func(context.Context, worker.Record) error { return worker.Permanent(errors.New("no")) }))
	wait.For(t, "the broker to say why the letter waits", logged.seen.Load)
	expect(1, 0)
	require(1)
	expect(0, 1)
}
