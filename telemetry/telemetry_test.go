package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/broker/clustertest"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/telemetry"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

type rig struct {
	*testing.T
	*telemetry.Observer
	brokers []string
	tracer  trace.Tracer
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader
	sender  *producer.Producer
}

func newRig(t *testing.T) rig {
	t.Parallel()
	r := rig{T: t, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	r.brokers = clustertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.tracer = traces.Tracer("test")
	var err error
	r.Observer, err = telemetry.New(telemetry.Config{TracerProvider: traces, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.metrics))})
	r.must(err)
	r.sender, err = producer.New(t.Context(), producer.Config{Brokers: r.brokers, Observer: r.Observer})
	r.must(err)
	t.Cleanup(func() { r.must(r.sender.Close()) })
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// background runs fn until the test ends.
func (r rig) background(fn func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := fn(r.Context()); err != nil {
			r.Error(err)
		}
	})
	r.Cleanup(running.Wait)
}

func (r rig) first(topic string) consumer.Record {
	c, err := consumer.New(r.Context(), consumer.Config{Brokers: r.brokers, Topics: []string{topic}, NoGroup: true})
	r.must(err)
	defer func() { r.must(c.Close()) }()
	records, err := c.Poll(r.Context())
	r.must(err)
	return records[0]
}

// wantSpans compares each span's parent, name, attempt and error.
func (r rig) wantSpans(want ...string) {
	r.Helper()
	wait.For(r, "the spans", func() bool { return len(r.spans.Ended()) >= len(want) })
	names := map[trace.SpanID]string{}
	for _, s := range r.spans.Started() {
		names[s.SpanContext().SpanID()] = s.Name()
	}
	var got []string
	for _, s := range r.spans.Ended() {
		attributes := attribute.NewSet(s.Attributes()...)
		attempt, _ := attributes.Value("messaging.raftwood.attempt")
		got = append(got, fmt.Sprintf("%s > %s #%d %q", names[s.Parent().SpanID()], s.Name(), attempt.AsInt64(), s.Status().Description))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.Fatalf("got spans\n%q, want\n%q", got, want)
	}
}

// wantCounts compares the counters, and the number of measurements in histograms, by topic and error.
func (r rig) wantCounts(want map[string]int64) {
	r.Helper()
	var got map[string]int64
	add := func(name string, labels attribute.Set, n int64) {
		topic, _ := labels.Value("messaging.destination.name")
		got[fmt.Sprint(name, " ", topic.AsString(), " failed=", labels.HasValue("error.type"))] += n
	}
	defer func() { r.Log("the metrics were", got) }()
	wait.For(r, "the metrics", func() bool {
		var all metricdata.ResourceMetrics
		r.must(r.metrics.Collect(r.Context(), &all))
		got = map[string]int64{}
		for _, m := range all.ScopeMetrics[0].Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, int64(p.Count))
				}
			}
		}
		return maps.Equal(got, want)
	})
}

func TestTraceFollowsADelayARetryADeadLetterAndARedrive(t *testing.T) {
	r := newRig(t)
	ctx, _ := r.tracer.Start(t.Context(), "checkout")
	_, err := r.sender.Send(ctx, producer.Message{Topic: "emails", Delay: 20 * time.Millisecond})
	r.must(err)
	var mended atomic.Bool
	r.background(func(ctx context.Context) error {
		cfg := worker.Config{Brokers: r.brokers, Queue: "mailer", Topics: []string{"emails"}, MaxAttempts: 2, Backoff: 10 * time.Millisecond, OnError: func(error) {}}
		return worker.Run(ctx, cfg, r.Handler("mailer", func(_ context.Context, job worker.Record) error {
			if mended.Load() {
				return nil
			}
			if job.Attempt == 2 {
				panic("bad template")
			}
			return errors.New("busy")
		}))
	})
	_, end := r.Process(t.Context(), "", r.first("mailer.dead"))
	end(nil)
	mended.Store(true)
	operator, err := admin.New(t.Context(), admin.Config{Brokers: r.brokers})
	r.must(err)
	defer func() { r.must(operator.Close()) }()
	_, err = operator.Redrive(t.Context(), "mailer", admin.RedriveOptions{})
	r.must(err)

	r.wantSpans(
		`checkout > send emails #0 ""`,
		`send emails > process emails #1 ""`,
		`send emails > process emails #1 "busy"`,
		`send emails > process emails #2 "the handler panicked"`,
		`send emails > process mailer.dead #0 ""`,
	)
	r.wantCounts(map[string]int64{
		"messaging.client.sent.messages emails failed=false":          1,
		"messaging.client.operation.duration emails failed=false":     1,
		"messaging.client.consumed.messages emails failed=false":      1,
		"messaging.process.duration emails failed=false":              1,
		"messaging.client.consumed.messages emails failed=true":       2,
		"messaging.process.duration emails failed=true":               2,
		"messaging.client.consumed.messages mailer.dead failed=false": 1,
		"messaging.process.duration mailer.dead failed=false":         1,
	})
}

func TestTracePassesThroughTransformAndCopies(t *testing.T) {
	r := newRig(t)
	_, err := r.sender.Send(t.Context(), producer.Message{Topic: "orders"})
	r.must(err)
	r.background(func(ctx context.Context) error {
		cfg := producer.TransformConfig{Group: "receipts", Inputs: []string{"orders"}}
		cfg.Brokers, cfg.TransactionalID, cfg.Observer = r.brokers, "receipts", r.Observer
		return producer.Transform(ctx, cfg, func(_ consumer.Record, tx *producer.Transaction) error {
			return tx.Send(producer.Message{Topic: "receipts"})
		})
	})
	headers := r.first("receipts").Headers
	original := string(headers[0].Value)
	_, err = r.sender.Send(t.Context(), producer.Message{Topic: "archive", Headers: headers})
	r.must(err)

	r.wantSpans(
		` > send orders #0 ""`,
		`send orders > process orders #0 ""`,
		`process orders > send receipts #0 ""`,
		`send receipts > send archive #0 ""`,
	)
	if copied := r.first("archive").Headers; len(copied) != 1 || string(copied[0].Value) == original || string(headers[0].Value) != original {
		t.Fatalf("the copy has the headers %q, and the caller's are %q; they were %q", copied, headers, original)
	}
}

func TestFlushStillReportsAnObservedFailure(t *testing.T) {
	r := newRig(t)
	r.sender.SendAsync(t.Context(), producer.Message{Topic: "orders", Delay: -1}, nil)
	if err := r.sender.Flush(t.Context()); !errors.Is(err, producer.ErrNotWritten) {
		t.Fatalf("Flush returned %v", err)
	}
	if attributes := r.spans.Ended()[0].Attributes(); !slices.Contains(attributes, attribute.String("error.type", "not_written")) {
		t.Fatalf("the span has %v", attributes)
	}
}
