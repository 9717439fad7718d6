package worker_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// operator reads and changes a queue's settings as any Kafka client does.
type operator struct {
	t     *testing.T
	cl    *kgo.Client
	queue string
}

func (o operator) value(name string) string {
	o.t.Helper()
	settings, err := client.GroupSettings(o.t.Context(), o.cl, o.queue)
	for _, s := range settings {
		if s.Name == name {
			return s.Value
		}
	}
	o.t.Fatalf("no setting %s: %v", name, err)
	return ""
}

func (o operator) expect(namesAndValues ...string) {
	o.t.Helper()
	for i := 0; i < len(namesAndValues); i += 2 {
		if name, want := namesAndValues[i], namesAndValues[i+1]; o.value(name) != want {
			o.t.Fatalf("%s is %q, want %q", name, o.value(name), want)
		}
	}
}

func (o operator) set(name string, value *string) {
	o.t.Helper()
	if err := client.SetGroupSettings(o.t.Context(), o.cl, o.queue, map[string]*string{name: value}); err != nil {
		o.t.Fatal(err)
	}
}

// notices collects what a worker is told about its settings.
type notices struct {
	mu   sync.Mutex
	text string
}

func (n *notices) add(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if errors.Is(err, worker.ErrSettingDiffers) {
		n.text += err.Error() + "\n"
	}
}

func (n *notices) String() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.text
}

// restart runs a worker for one record, and returns its notices.
func restart(ctx context.Context, t *testing.T, cfg worker.Config) string {
	t.Helper()
	var told notices
	publish(cfg.Topics[0], "job")
	cfg.Limit, cfg.OnError = 1, told.add
	run(ctx, t, cfg, accept)
	return told.String()
}

// deploy runs a worker until stop is called or the test ends.
func deploy(ctx context.Context, t *testing.T, cfg worker.Config, handler worker.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := worker.Run(ctx, cfg, handler); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestAFieldThatIsRemovedFromTheCodeEnds(t *testing.T) {
	ctx, plain := queueOf(t)
	op := operator{t, brokertest.Client(t, brokers), plain.Queue}
	cfg := plain
	cfg.MaxAttempts, cfg.OrderByKey, cfg.Backoff, cfg.DeadLetters = 3, true, 7e9, "morgue"
	told := restart(ctx, t, cfg)
	op.expect(queuemsg.MaxAttempts, "3", queuemsg.Order, "key", queuemsg.Backoff, "7000", queuemsg.DeadLetters, "morgue")

	guest := plain
	guest.KeepSettings = true
	told += restart(ctx, t, guest)
	op.expect(queuemsg.MaxAttempts, "3", queuemsg.Order, "key")

	told += restart(ctx, t, plain)
	op.expect(queuemsg.MaxAttempts, "5", queuemsg.Order, "none", queuemsg.Backoff, "1000", queuemsg.DeadLetters, plain.Queue+".dead")
	if told != "" {
		t.Errorf("the workers were told: %s", told)
	}
}

func TestAnOperatorsChangeOutlastsARestartUntilItIsHandedBack(t *testing.T) {
	ctx, cfg := queueOf(t)
	op := operator{t, brokertest.Client(t, brokers), cfg.Queue}
	cfg.MaxAttempts = 3
	restart(ctx, t, cfg)
	op.set(queuemsg.MaxAttempts, new("10"))
	op.set(queuemsg.Backoff, new("5"))

	cfg.MaxAttempts = 4
	told := restart(ctx, t, cfg)
	op.expect(queuemsg.MaxAttempts, "10", queuemsg.Backoff, "5")
	if want := `share.delivery.count.limit is "10", which an operator set, and not "4"`; !strings.Contains(told, want) || strings.Count(told, "\n") != 1 {
		t.Errorf("the worker was told %q, want only %q", told, want)
	}
	op.set(queuemsg.MaxAttempts, nil)
	op.set(queuemsg.Backoff, nil)
	op.expect(queuemsg.MaxAttempts, "4", queuemsg.Backoff, "1000")
}

func TestARollingDeployEndsWithTheSettingsOfTheCodeThatRuns(t *testing.T) {
	ctx, next := queueOf(t)
	op := operator{t, brokertest.Client(t, brokers), next.Queue}
	var toldNext notices
	old := next
	old.OrderByKey, old.OnError = true, func(error) {}
	next.MaxAttempts, next.OnError = 9, toldNext.add
	deploy(ctx, t, next, accept)
	wait.For(t, "the new settings", func() bool { return op.value(queuemsg.MaxAttempts) == "9" })

	stopOld := deploy(ctx, t, old, accept) // a straggler restarts
	wait.For(t, "a notice", func() bool {
		return strings.Contains(toldNext.String(), `queue.order is "key", which other workers set`)
	})
	op.expect(queuemsg.Order, "key", queuemsg.MaxAttempts, "5")
	stopOld()
	wait.For(t, "the new settings again", func() bool { return op.value(queuemsg.Order) == "none" })
	op.expect(queuemsg.MaxAttempts, "9")

	op.set(queuemsg.MaxAttempts, new("2"))
	wait.For(t, "a notice of the operator's change", func() bool { return strings.Contains(toldNext.String(), `"2", which an operator set`) })
	if n := strings.Count(toldNext.String(), "queue.order"); n != 1 {
		t.Errorf("told %d times:\n%s", n, &toldNext)
	}
}

func TestAWorkerThatMayNotAlterSettings(t *testing.T) {
	t.Parallel()
	ctx, addrs := t.Context(), brokertest.StartWithAuth(t).Addrs()
	rights := brokertest.Allow(access.Topic, "*", access.Read, access.Write, access.Create)
	brokertest.AddUser(t, addrs, "plain", rights, brokertest.Allow(access.Group, "q", access.Read, access.DescribeConfigs))
	op := operator{t, brokertest.Client(t, addrs, brokertest.As(access.Admin), kgo.AllowAutoTopicCreation()), "q"}
	as := func(user string, attempts int, ordered bool) (string, error) {
		if err := op.cl.ProduceSync(ctx, &kgo.Record{Topic: "jobs"}).FirstErr(); err != nil {
			t.Fatal(err)
		}
		var told notices
		err := worker.Run(ctx, worker.Config{
			Brokers: addrs, Queue: "q", Topics: []string{"jobs"}, Limit: 1, MaxAttempts: attempts, OrderByKey: ordered, OnError: told.add,
			Credentials: &credentials.Credentials{User: user, Password: func() string { return brokertest.Password }},
		}, accept)
		return told.String(), err
	}
	if _, err := as(access.Admin, 3, false); err != nil {
		t.Fatal(err)
	}
	if _, err := as("plain", 3, true); !errors.Is(err, kerr.GroupAuthorizationFailed) || !strings.Contains(err.Error(), queuemsg.Order) {
		t.Errorf("without the order that it needs, it ran and returned %v", err)
	}
	op.set(queuemsg.Order, new("key"))
	if told, err := as("plain", 3, true); err != nil || told != "" {
		t.Errorf("with all that it asks for in force: %q, %v", told, err)
	}
	if told, err := as("plain", 0, true); err != nil || !strings.Contains(told, `share.delivery.count.limit is "3", which other workers set`) {
		t.Errorf("with a setting that it cannot remove: %q, %v", told, err)
	}
}

func TestAnOldWorkerThatRestartsCostsTheNewBindingsNoJob(t *testing.T) {
	ctx, next := queueOf(t)
	op := operator{t, brokertest.Client(t, brokers), next.Queue}
	next.OnError = func(error) {}
	old := next
	old.Bindings, next.Bindings = []worker.Binding{{Key: "paid"}, {Key: "faxed"}}, []worker.Binding{{Key: "paid"}, {Key: "refunded"}}
	ran := make(chan string, 3)
	handler := func(_ context.Context, r worker.Record) error {
		ran <- string(r.Value)
		return nil
	}
	awaitWorkers := func(count int) {
		wait.For(t, "the workers", func() bool {
			members, _ := client.QueueMembers(ctx, op.cl, next.Queue)
			return len(members) == count
		})
	}
	deploy(ctx, t, next, handler)
	awaitWorkers(1)
	stopOld := deploy(ctx, t, old, handler)
	awaitWorkers(2)
	op.expect(queuemsg.Bindings, "paid,refunded,faxed")
	for _, key := range []string{"unbound", "refunded", "faxed"} {
		sendAll(ctx, t, next, producer.Message{RoutingKey: key, Value: []byte(key)})
	}
	wait.For(t, "the jobs of both versions", func() bool { return len(ran) >= 2 })

	stopOld()
	wait.For(t, "the new bindings alone", func() bool { return op.value(queuemsg.Bindings) == "paid,refunded" })
	if got := <-ran + " " + <-ran; got != "refunded faxed" && got != "faxed refunded" || len(ran) > 0 {
		t.Fatalf("ran %s, and %d more", got, len(ran))
	}

	// Code without bindings takes everything. A write that lost a race to another is made good.
	old.Bindings = nil
	stopOld = deploy(ctx, t, old, handler)
	awaitWorkers(2)
	op.expect(queuemsg.Bindings, "")
	op.set(queuemsg.Worker.Name(queuemsg.Bindings), new("paid"))
	wait.For(t, "no bindings", func() bool { return op.value(queuemsg.Bindings) == "" })
	stopOld()
	wait.For(t, "the new bindings again", func() bool { return op.value(queuemsg.Bindings) == "paid,refunded" })
}

func TestATopicWithoutABindingStaysWholeBesideOtherBindings(t *testing.T) {
	ctx, cfg := queueOf(t)
	cfg.Topics = append(cfg.Topics, cfg.Topics[0]+"-audit")
	cfg.Bindings = []worker.Binding{{Topic: cfg.Topics[1], Key: "login"}}
	restart(ctx, t, cfg)
	operator{t, brokertest.Client(t, brokers), cfg.Queue}.expect(queuemsg.Bindings, "topic:"+cfg.Topics[1]+" login,topic:"+cfg.Topics[0]+" #")
}
