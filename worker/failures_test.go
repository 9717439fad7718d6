package worker_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/worker"
)

// lastErrors reads n dead letters, and returns their x-dead-error by their values.
func lastErrors(ctx context.Context, t *testing.T, cfg worker.Config, n int) map[string]string {
	t.Helper()
	found := map[string]string{}
	reader := worker.Config{Brokers: cfg.Brokers, Queue: "reader-" + cfg.Queue, Topics: []string{cfg.DeadLetters}, Limit: n}
	run(ctx, t, reader, func(_ context.Context, r worker.Record) error {
		found[string(r.Value)] = headerOf(r.Record, queuemsg.DeadError)
		return nil
	})
	return found
}

func headerOf(r consumer.Record, name string) string {
	for _, h := range r.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func withMorgue(t *testing.T, cfg worker.Config) worker.Config {
	cfg.DeadLetters, cfg.OnError = cfg.Queue+"-morgue", func(error) {}
	brokertest.CreateTopic(t, cfg.Brokers, cfg.DeadLetters, 1, nil)
	return cfg
}

func TestAHandlerChoosesItsDelay(t *testing.T) {
	ctx, cfg := queueOf(t, "never", "soon", "now")
	cfg.Backoff, cfg.Limit = time.Hour, 5
	const delay = 200 * time.Millisecond
	var failedAt time.Time
	seen := run(ctx, t, cfg, func(_ context.Context, r worker.Record) error {
		if r.Attempt == 1 {
			if r.Offset == 1 {
				failedAt = time.Now()
			}
			return fmt.Errorf("wrapped: %w", worker.RetryAfter(errFailed, []time.Duration{1 << 62, delay, -1}[r.Offset]))
		}
		if waited := time.Since(failedAt); r.Offset == 0 || r.Offset == 1 && waited < delay-time.Millisecond {
			t.Errorf("%s came back after %v", r.Value, waited)
		}
		return worker.RetryAfter(nil, time.Hour)
	})
	if len(seen) != 5 {
		t.Fatal(seen)
	}
}

type brokenError struct{ text string }

func (e *brokenError) Error() string { return e.text }

func TestADeadLetterHasItsLastError(t *testing.T) {
	want := map[string]string{
		"plain": "attempt 2", "permanent": "no such user", "panic": "the handler panicked: boom", "nil": "<nil>",
		"exit": "the handler panicked: it called runtime.Goexit", "slow": "the handler ran past its time limit of 50ms: context deadline exceeded",
		"dirty": "a  b [0m\uFFFD", "long": strings.Repeat("é", 254) + "…",
	}
	ctx, cfg := queueOf(t, "plain", "permanent", "panic", "nil", "exit", "slow", "dirty", "long")
	cfg = withMorgue(t, cfg)
	cfg.MaxAttempts, cfg.Backoff, cfg.Timeout, cfg.Limit = 2, time.Millisecond, 50*time.Millisecond, 2*len(want)-1
	run(ctx, t, cfg, func(ctx context.Context, r worker.Record) error {
		switch string(r.Value) {
		case "permanent":
			return worker.Permanent(errors.New("no such user"))
		case "panic":
			panic("boom")
		case "nil":
			return (*brokenError)(nil)
		case "exit":
			runtime.Goexit()
		case "slow":
			if <-ctx.Done(); !errors.Is(context.Cause(ctx), worker.ErrTimeout) {
				t.Errorf("the cause is %v", context.Cause(ctx))
			}
			return ctx.Err()
		case "dirty":
			return &brokenError{"a\r\nb\x1b[0m\xff"}
		case "long":
			return errors.New(strings.Repeat("é", 1<<20))
		}
		return fmt.Errorf("attempt %d", r.Attempt)
	})
	for value, got := range lastErrors(ctx, t, cfg, len(want)) {
		if got != want[value] {
			t.Errorf("%s: got %q, want %q", value, got, want[value])
		}
	}
}

func TestAHandlerThatIgnoresItsTimeLimit(t *testing.T) {
	ctx, cfg := queueOf(t, "a", "b", "stuck", "c", "d")
	cfg = withMorgue(t, cfg)
	cfg.MaxAttempts = 1
	told, release := make(chan error, 1), make(chan struct{})
	defer close(release)
	first := cfg
	first.Timeout, first.DrainTimeout = 20*time.Millisecond, time.Millisecond
	first.OnError = func(err error) { told <- err }
	var behind atomic.Int32
	stop := deploy(ctx, t, first, func(_ context.Context, r worker.Record) error {
		if r.Offset == 2 {
			<-release
		} else if r.Offset > 2 {
			behind.Add(1)
		}
		return nil
	})
	if err := <-told; !errors.Is(err, worker.ErrTimeout) {
		t.Fatal(err)
	}
	// What it had fetched ahead goes to another worker, at no cost.
	cfg.Limit = 2
	expect(t, run(ctx, t, cfg, accept), "c", "d")
	if got := lastErrors(ctx, t, cfg, 1)["stuck"]; !strings.Contains(got, "ignored its context") || behind.Load() > 0 {
		t.Errorf("its error is %q, and %d handlers ran beside it", got, behind.Load())
	}
	stop() // Run returns without it
}

func TestRenewalsEndAtMaxHold(t *testing.T) {
	ctx, cfg := queueOf(t, "endless")
	cfg = withMorgue(t, cfg)
	cfg.MaxAttempts, cfg.Lock, cfg.MaxHold = 1, 600*time.Millisecond, 300*time.Millisecond
	deploy(ctx, t, cfg, func(ctx context.Context, _ worker.Record) error { <-ctx.Done(); return nil })
	if got := lastErrors(ctx, t, cfg, 1)["endless"]; !strings.Contains(got, queuemsg.MaxHold) {
		t.Errorf("its error is %q", got)
	}
}
