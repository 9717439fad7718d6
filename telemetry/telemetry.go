// Package telemetry gives the SDK OpenTelemetry traces and metrics. A program that does not
// import it links nothing of OpenTelemetry.
//
// A message carries its trace in its headers, which brokers keep through a delay, a retry, a dead
// letter and a redrive. Names follow OpenTelemetry's conventions for messaging.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/worker"
)

const (
	scope      = "github.com/raftwood/raftwood/telemetry"
	attemptKey = attribute.Key("messaging.raftwood.attempt")
)

// Config sets up an Observer. Its zero value uses the program's global providers.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator writes a trace into headers, and reads it back. Default: W3C Trace Context, and
	// no baggage, since headers are stored for as long as their records.
	Propagator propagation.TextMapPropagator
}

// An Observer makes a span and measurements of each send, and of each record that is processed.
// It is a producer.Observer, and is safe for concurrent use.
type Observer struct {
	tracer            trace.Tracer
	propagator        propagation.TextMapPropagator
	sends, processing operation
}

// An operation is one kind of span, with its metrics.
type operation struct {
	name     string
	kind     trace.SpanKind
	count    metric.Int64Counter
	duration metric.Float64Histogram
}

// New fails only if the meter refuses an instrument.
func New(cfg Config) (*Observer, error) {
	meter := cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	seconds := metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 30, 60)
	sent, sentErr := messagingconv.NewClientSentMessages(meter)
	sending, sendingErr := messagingconv.NewClientOperationDuration(meter, seconds)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(meter)
	processing, processingErr := messagingconv.NewProcessDuration(meter, seconds)
	if err := errors.Join(sentErr, sendingErr, consumedErr, processingErr); err != nil {
		return nil, err
	}
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.TraceContext{}
	}
	return &Observer{
		tracer:     cmp.Or(cfg.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: cfg.Propagator,
		sends:      operation{"send", trace.SpanKindProducer, sent.Inst(), sending.Inst()},
		processing: operation{"process", trace.SpanKindConsumer, consumed.Inst(), processing.Inst()},
	}, nil
}

// Sending is what a producer calls. The span is a child of ctx's or, if ctx has none, of the one
// in m's headers, so that a record which is passed on keeps its trace.
func (o *Observer) Sending(ctx context.Context, m producer.Message) ([]producer.Header, func(producer.Result, error)) {
	if _, staging := delaymsg.Target(m.Topic); staging { // a cancel, which nobody will read
		return m.Headers, func(producer.Result, error) {}
	}
	headers := carrier(m.Headers)
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = o.propagator.Extract(ctx, &headers)
	}
	ctx, end := o.start(ctx, o.sends, m.Topic, nil)
	headers = headers.without(o.propagator.Fields())
	o.propagator.Inject(ctx, &headers)
	return headers, func(r producer.Result, err error) {
		// A delayed message has no place in its topic yet.
		if r.Topic == m.Topic && r.Offset >= 0 {
			trace.SpanFromContext(ctx).SetAttributes(place(r.Partition, r.Offset)...)
		}
		end(err)
	}
}

// Process starts the span of a consumer's work on r, as a child of r's send. It is linked to any
// span that ctx has. Call end with the work's error. group may be empty.
func (o *Observer) Process(ctx context.Context, group string, r consumer.Record) (_ context.Context, end func(error)) {
	var labels []attribute.KeyValue
	if group != "" {
		labels = append(labels, semconv.MessagingConsumerGroupName(group))
	}
	headers := carrier(r.Headers)
	opts := []trace.SpanStartOption{trace.WithAttributes(place(r.Partition, r.Offset)...), trace.WithLinks(trace.LinkFromContext(ctx))}
	return o.start(o.propagator.Extract(ctx, &headers), o.processing, r.Topic, labels, opts...)
}

var errPanic = errors.New("the handler panicked")

// Handler returns h with a span around each attempt at a job of the queue.
func (o *Observer) Handler(queue string, h worker.Handler) worker.Handler {
	return func(ctx context.Context, r worker.Record) error {
		ctx, end := o.Process(ctx, queue, r.Record)
		trace.SpanFromContext(ctx).SetAttributes(attemptKey.Int(r.Attempt))
		err := errPanic
		defer func() { end(err) }()
		err = h(ctx, r)
		return err
	}
}

// start begins a span. The labels go to the metrics too, so they must have few values.
func (o *Observer) start(ctx context.Context, op operation, topic string, labels []attribute.KeyValue, opts ...trace.SpanStartOption) (context.Context, func(error)) {
	labels = append(labels,
		semconv.MessagingSystemNameKafka, semconv.MessagingDestinationName(topic),
		semconv.MessagingOperationName(op.name), semconv.MessagingOperationTypeKey.String(op.name))
	began := time.Now()
	ctx, span := o.tracer.Start(ctx, op.name+" "+topic, append(opts, trace.WithSpanKind(op.kind), trace.WithAttributes(labels...))...)
	return ctx, func(err error) {
		if err != nil {
			kind := errorType(err)
			labels = append(labels, kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
		set := metric.WithAttributes(labels...)
		op.count.Add(ctx, 1, set)
		op.duration.Record(ctx, time.Since(began).Seconds(), set)
	}
}

func errorType(err error) attribute.KeyValue {
	switch {
	case errors.Is(err, producer.ErrNotWritten):
		return semconv.ErrorTypeKey.String("not_written")
	case errors.Is(err, producer.ErrUnknown):
		return semconv.ErrorTypeKey.String("unknown")
	}
	return semconv.ErrorType(err)
}

func place(partition int32, offset int64) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.MessagingDestinationPartitionID(strconv.Itoa(int(partition))),
		semconv.KafkaOffsetKey.Int64(offset),
	}
}
