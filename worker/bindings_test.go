package worker_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/worker"
)

// sendAll writes messages to the queue's topic, in order.
func sendAll(ctx context.Context, t *testing.T, cfg worker.Config, messages ...producer.Message) {
	t.Helper()
	for _, m := range messages {
		m.Topic = cfg.Topics[0]
		if _, err := writer.Send(ctx, m); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEachQueueGetsWhatItIsBoundTo(t *testing.T) {
	ctx, cfg := queueOf(t)
	region, tier := producer.Header{Key: "Region", Value: []byte("a, b=c")}, producer.Header{Key: "tier", Value: []byte("gold")}
	sendAll(ctx, t, cfg,
		producer.Message{Value: []byte("bare")},
		producer.Message{Value: []byte("us"), RoutingKey: "order.paid.us", Headers: []producer.Header{tier}},
		producer.Message{Value: []byte("eu"), RoutingKey: "order.paid.eu"},
		producer.Message{Value: []byte("audit"), RoutingKey: "audit", Headers: []producer.Header{region}},
		producer.Message{Value: []byte("last"), RoutingKey: "order.sent.eu", Headers: []producer.Header{region, tier}})
	both := map[string]string{"region": "a, b=c", "tier": "gold"}
	for want, bindings := range map[string][]worker.Binding{
		"eu-last":       {{Key: "order.*.eu"}},
		"eu-audit-last": {{Key: "audit.#"}, {Topic: cfg.Topics[0], Key: "#.eu"}},
		"last":          {{Headers: both}},
		"us-audit-last": {{Headers: both, Any: true}},
		"us-last":       {{Key: "order.#", Headers: both, Any: true}},
	} {
		bound := cfg
		bound.Queue, bound.Bindings, bound.Limit = cfg.Queue+want, bindings, strings.Count(want, "-")+1
		expect(t, run(ctx, t, bound, accept), strings.Split(want, "-")...)
	}
}

func TestAQueueSkipsRepeatedAndExpiredJobs(t *testing.T) {
	ctx, cfg := queueOf(t)
	hourAgo := time.Now().Add(-time.Hour)
	sendAll(ctx, t, cfg,
		producer.Message{Value: []byte("first"), JobID: "a", TTL: time.Hour},
		producer.Message{Value: []byte("again"), JobID: "a"},
		producer.Message{Value: []byte("expired"), JobID: "b", ExpiresAt: hourAgo},
		producer.Message{Value: []byte("old"), Time: hourAgo, TTL: time.Minute},
		producer.Message{Value: []byte("other"), JobID: "b", ExpiresAt: time.Now().Add(time.Hour)})
	cfg.Limit, cfg.JobIDWindow = 2, time.Hour
	expect(t, run(ctx, t, cfg, accept), "first", "other")

	sendAll(ctx, t, cfg, producer.Message{Value: []byte("late"), JobID: "b"}, producer.Message{Value: []byte("plain")})
	cfg.Limit = 1
	expect(t, run(ctx, t, cfg, accept), "plain")
}

func TestBadBindingsAndJobFields(t *testing.T) {
	ctx, cfg := queueOf(t)
	for cause, bindings := range map[string][]worker.Binding{
		"needs a pattern or a header":      {{}},
		"whole words":                      {{Key: "order*"}},
		"not one that the worker reads":    {{Topic: "elsewhere", Key: "a"}},
		"65 bindings, and the limit is 64": slices.Repeat([]worker.Binding{{Key: "a"}}, 65),
	} {
		bad := cfg
		bad.Bindings = bindings
		if err := worker.Run(ctx, bad, accept); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	cfg.JobIDWindow = 8 * 24 * time.Hour
	if err := worker.Run(ctx, cfg, accept); err == nil || !strings.Contains(err.Error(), "queue.job.id.window.ms") {
		t.Errorf("a window of 8 days gives %v", err)
	}
	for cause, m := range map[string]producer.Message{
		"routing key has 256 bytes": {RoutingKey: strings.Repeat("k", 256)},
		"job id has 256 bytes":      {JobID: strings.Repeat("i", 256)},
		"both ExpiresAt and TTL":    {ExpiresAt: time.Now(), TTL: time.Hour},
		"is negative":               {TTL: -time.Second},
		"outside the years":         {ExpiresAt: time.UnixMilli(time.Now().Unix())},
	} {
		m.Topic = cfg.Topics[0]
		if _, err := writer.Send(ctx, m); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
