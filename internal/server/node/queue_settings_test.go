package node

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

func TestQueueSettingsFromLevel1GoToTheCodeThatHasThem(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	n, dir := lone{t: t, ctx: ctx}, t.TempDir()
	serve := func(level formats.Level) (stop func()) {
		ports, err := Guard{}.Bind("127.0.0.1:0", "", "")
		n.check(err)
		n.Node, err = Start(ctx, Config{ID: 1, Dir: dir, MaxLevel: level}, ports)
		n.check(err)
		n.cl, err = client.Connect(ctx, client.Config{Brokers: []string{n.Addr()}}, kgo.AllowAutoTopicCreation())
		n.check(err)
		wait.For(t, "the level", func() bool { return n.controller.Image().FeatureLevel() == level })
		return func() { n.cl.Close(); n.check(n.Halt()) }
	}
	restart := func(cfg worker.Config) (told string) {
		n.check(n.cl.ProduceSync(ctx, &kgo.Record{Topic: "jobs"}).FirstErr())
		cfg.Brokers, cfg.Queue, cfg.Topics, cfg.Limit = []string{n.Addr()}, "q", []string{"jobs"}, 1
		cfg.OnError = func(err error) { told += err.Error() }
		n.check(worker.Run(ctx, cfg, func(context.Context, worker.Record) error { return nil }))
		return told
	}

	stop := serve(formats.Level1)
	code := worker.Config{MaxAttempts: 3, OrderByKey: true, Backoff: time.Hour}
	restart(code)
	n.check(client.SetGroupSettings(ctx, n.cl, "q", map[string]*string{queuemsg.MaxAttempts: new("10"), queuemsg.MaxLocks: new("7")}))
	err := client.SetGroupSettings(ctx, n.cl, "q", map[string]*string{queuemsg.Worker.Name(queuemsg.Order): new("key")})
	if !errors.Is(err, kerr.UnsupportedVersion) || !strings.Contains(err.Error(), "finish upgrading") {
		t.Errorf("a worker's value at level 1: %v", err)
	}
	if stored := n.controller.Image().GroupOverrides("q"); len(stored) != 7 {
		t.Errorf("level 1 has more than the settings in force: %v", stored)
	}
	stop()

	defer serve(formats.Level2)()
	if told := restart(code); !strings.Contains(told, `share.delivery.count.limit was "10", and is now "3"`) {
		t.Errorf("the worker was told %q", told)
	}
	restart(worker.Config{})
	if s := n.controller.Image().GroupOverrides("q").QueueSettings(); s.OrderByKey || s.Backoff != time.Second || s.MaxAttempts != 10 || s.MaxLocks != 7 {
		t.Errorf("without the code's settings, the queue has %+v", s)
	}
}
