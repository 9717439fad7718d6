package worker_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/worker"
)

var errFailed = errors.New("failed")

// queueOf publishes values, and returns the Config of a new queue for them.
func queueOf(t *testing.T, values ...string) (context.Context, worker.Config) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	topic := rand.Text()
	brokertest.CreateTopic(t, brokers, topic, 1, nil) // which a killed worker cannot keep to itself
	publish(topic, values...)
	return ctx, worker.Config{Brokers: brokers, Queue: "q" + topic, Topics: []string{topic}, OnError: func(err error) { t.Error(err) }}
}

// run returns the values that handler saw, with a ' for each earlier attempt.
func run(ctx context.Context, t *testing.T, cfg worker.Config, handler worker.Handler) (seen []string) {
	t.Helper()
	var mu sync.Mutex
	err := worker.Run(ctx, cfg, func(ctx context.Context, r worker.Record) error {
		mu.Lock()
		seen = append(seen, string(r.Value)+strings.Repeat("'", r.Attempt-1))
		mu.Unlock()
		return handler(ctx, r)
	})
	if err != nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		t.Fatalf("after %v: %v, %v", seen, err, ctx.Err())
	}
	return seen
}

func accept(context.Context, worker.Record) error { return nil }

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestARecordThatAlwaysFailsHoldsNothingUp(t *testing.T) {
	rest := slices.Repeat([]string{"fine"}, 30)
	ctx, cfg := queueOf(t, append([]string{"poison"}, rest...)...)
	cfg.Backoff, cfg.Limit = time.Hour, 31
	seen := run(ctx, t, cfg, func(_ context.Context, r worker.Record) error {
		if r.Offset == 0 {
			return errFailed
		}
		return nil
	})
	expect(t, seen[1:], rest...)
}

func TestASlowHandlerKeepsItsLockAndHoldsNothingUp(t *testing.T) {
	ctx, cfg := queueOf(t, "slow", "a", "b", "c", "d")
	cfg.Concurrency, cfg.Lock = 2, 1500*time.Millisecond
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var quick atomic.Int32
	othersDone := make(chan struct{})
	seen := run(ctx, t, cfg, func(ctx context.Context, r worker.Record) error {
		if r.Offset > 0 {
			if quick.Add(1) == 4 {
				close(othersDone)
			}
			return nil
		}
		defer stop()
		notify.Sleep(ctx, cfg.Lock*3/2, nil) // the slow work, which must outlast the lock
		select {
		case <-othersDone:
		case <-ctx.Done():
		}
		if ctx.Err() != nil || quick.Load() != 4 {
			t.Errorf("%d others were handled meanwhile, and the handler's context gave %v", quick.Load(), ctx.Err())
		}
		return nil
	})
	slices.Sort(seen)
	expect(t, seen, "a", "b", "c", "d", "slow")
}

func TestShutdownDrains(t *testing.T) {
	ctx, cfg := queueOf(t, "finishes", "hangs", "left")
	cfg.Concurrency, cfg.DrainTimeout, cfg.Backoff = 2, 50*time.Millisecond, time.Millisecond
	running, stop := context.WithCancel(ctx)
	defer stop()
	run(running, t, cfg, func(ctx context.Context, r worker.Record) error {
		if r.Offset == 1 {
			stop()
		}
		if <-ctx.Done(); r.Offset == 0 {
			return nil
		}
		return ctx.Err()
	})
	cfg.Limit = 2
	expect(t, slices.Sorted(slices.Values(run(ctx, t, cfg, accept))), "hangs'", "left")
}

func TestOrderByKeyThroughRetriesAndDeath(t *testing.T) {
	ctx, cfg := queueOf(t, "a1", "a2", "b1", "a3", "b2")
	cfg.Concurrency, cfg.OrderByKey, cfg.MaxAttempts, cfg.Backoff, cfg.Limit = 4, true, 3, 20*time.Millisecond, 7
	cfg.DeadLetters = cfg.Queue + "-morgue"
	publish(cfg.DeadLetters, "older")
	seen := run(ctx, t, cfg, func(_ context.Context, r worker.Record) error {
		if r.Offset == 0 {
			return errFailed
		}
		return nil
	})
	slices.SortStableFunc(seen, func(a, b string) int { return int(a[0]) - int(b[0]) })
	expect(t, seen, "a1", "a1'", "a1''", "a2", "a3", "b1", "b2")

	// A queue does not send its own dead letters round again.
	cfg.Topics, cfg.Limit = []string{cfg.DeadLetters}, 2
	expect(t, run(ctx, t, cfg, func(context.Context, worker.Record) error { return worker.Permanent(errFailed) }), "older", "a1")
}

func TestRefusals(t *testing.T) {
	ctx, cfg := queueOf(t, "a")
	c, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: cfg.Topics, Group: "taken" + cfg.Queue})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := c.Poll(ctx); err != nil {
		t.Fatal(err)
	}
	for want, edit := range map[string]func(*worker.Config){
		"Config.Queue is empty":       func(c *worker.Config) { c.Queue = "" },
		"Config.Topics":               func(c *worker.Config) { c.Topics = nil },
		"only ASCII letters":          func(c *worker.Config) { c.Topics = []string{"a,b"} },
		"is negative":                 func(c *worker.Config) { c.Backoff = -1 },
		"must be 100 to":              func(c *worker.Config) { c.Lock = time.Millisecond },
		"does not start with __":      func(c *worker.Config) { c.DeadLetters = "__consumer_offsets" },
		"belongs to a consumer group": func(c *worker.Config) { c.Queue = "taken" + c.Queue },
	} {
		bad := cfg
		edit(&bad)
		if err := worker.Run(ctx, bad, accept); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// New partitions reach a worker only through its heartbeats.
func TestWorkerFollowsItsCoordinator(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster := brokertest.Start(t)
	brokertest.CreateTopic(t, cluster.Addrs(), "jobs", 1, nil)
	cl := brokertest.Client(t, cluster.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	send := func(partition int32) error {
		return cl.ProduceSync(ctx, &kgo.Record{Topic: "jobs", Partition: partition, Value: []byte{'0' + byte(partition)}}).FirstErr()
	}
	moveOn := sync.OnceValue(func() error {
		admin := kadm.NewClient(brokertest.Client(t, cluster.Addrs()))
		stopped := cluster.StopNode(admin.FindGroupCoordinators(ctx, "q")["q"].NodeID)
		_, err := admin.CreatePartitions(ctx, 1, "jobs")
		cl = brokertest.Client(t, cluster.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		return errors.Join(stopped, err, send(1))
	})
	if err := send(0); err != nil {
		t.Fatal(err)
	}
	run(ctx, t, worker.Config{Brokers: cluster.Addrs(), Queue: "q", Topics: []string{"jobs"}}, func(_ context.Context, r worker.Record) error {
		if err := moveOn(); err != nil {
			t.Error(err)
			cancel()
		} else if r.Partition == 1 {
			cancel()
		}
		return nil
	})
}
