// Package producer writes messages to Raftwood, or to any Kafka cluster.
//
// By default a send succeeds once a majority of replicas has synced the
// message, retries are stored once, and messages with the same key keep their
// order. A failed send says whether it is safe to repeat: see [ErrNotWritten]
// and [ErrUnknown].
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

// Producer sends messages to any number of topics. It is safe for concurrent
// use, and one per program batches best.
type Producer struct {
	cfg            Config
	client         *kgo.Client
	byID           bool // kgo sends numbered batches by topic id
	attemptTracker attemptTracker
	permits        *permits
	buffer         *semaphore.Weighted
	finished       func(*kgo.Record, error) // p.returned, bound once
	inFlight       atomic.Int64
	jobsServed     atomic.Bool // see checkJobsAreServed

	reporting sync.Mutex // makes callbacks take turns

	mu             sync.Mutex
	closed         bool
	windows        windows
	routes         map[string]*route
	lanes          map[int]*lane // by their routes' count of replacements
	dispatched     uint64
	attemptsAtIdle uint64 // the attemptTracker's count when inFlight was last 0
	unreported     error  // the first failure without a callback since the last Flush
}

// A send is a message on its way. It is its record's Context, which is how
// kgo's callbacks find it.
type send struct {
	context.Context
	record kgo.Record
	done   func(Result, error)
	window *window
	weight int64

	route   *route
	number  uint64 // its place among the producer's sends
	topicID string // for its Result
	refusal error  // why kgo returned it, while its route holds it

	placed    bool  // the message names its partition
	misplaced error // the topic lacks that partition

	batched            bool
	attemptsAtBatching uint64
	attemptsAtIdle     uint64
}

func sendOf(r *kgo.Record) *send { return r.Context.(*send) }

// New connects to the cluster, and fails if no broker answers. The producer
// outlives ctx.
func New(ctx context.Context, cfg Config) (*Producer, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("producer: %w", err)
	}
	p := &Producer{cfg: cfg, buffer: semaphore.NewWeighted(int64(cfg.BufferBytes)), routes: map[string]*route{}, lanes: map[int]*lane{}}
	p.finished, p.windows.timeout = p.returned, cfg.Timeout
	opts, err := cfg.options(&p.attemptTracker)
	if err != nil {
		return nil, fmt.Errorf("producer: %w", err)
	}
	if cfg.Credentials, err = client.OrEnvironment(cfg.Credentials); err != nil {
		return nil, err
	}
	if client.HasCredentials(cfg.Credentials) {
		p.permits = new(permits)
	}
	reach := client.Config{Brokers: cfg.Brokers, ID: cfg.ClientID, Credentials: cfg.Credentials, Logger: cfg.Logger, Options: cfg.KafkaOptions}
	if p.client, err = client.Connect(ctx, reach, opts...); err != nil {
		return nil, err
	}
	if err := p.avoidUnsafeIDs(ctx); err != nil {
		p.client.Close()
		return nil, fmt.Errorf("producer: %w", err)
	}
	return p, nil
}

// avoidUnsafeIDs keeps topic ids from kgo if the cluster is a Kafka that would get
// numbered batches by name. Those could reach a new topic before kgo gives up the
// old one, and a route would then number others the same.
func (p *Producer) avoidUnsafeIDs(ctx context.Context) error {
	if p.cfg.Acks != AckAll {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	req := kmsg.ApiVersionsRequest{ClientSoftwareName: "raftwood", ClientSoftwareVersion: "sdk"}
	resp, err := req.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	byID := slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == kmsg.Produce.Int16() && k.MaxVersion >= produceByID
	})
	inTransactions := slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	})
	if p.byID = byID && (inTransactions || !p.cfg.transactional); p.byID {
		return nil
	}
	byName, err := kgo.NewClient(append(p.client.Opts(), client.TopicsByName())...)
	if err == nil {
		p.client.Close()
		p.client = byName
	}
	return err
}

// Send writes m and waits for its result. If ctx ends once m is buffered, Send
// returns ErrUnknown and m stays on its way.
func (p *Producer) Send(ctx context.Context, m Message) (Result, error) {
	var (
		result Result
		err    error
		done   = make(chan struct{})
	)
	p.SendAsync(ctx, m, func(r Result, e error) {
		result, err = r, e
		close(done)
	})
	if !await(ctx, done) {
		topic := cmp.Or(m.Topic, p.cfg.Topic)
		return failed(topic), failure(topic, ErrUnknown, ctx.Err())
	}
	return result, err
}

// SendAsync buffers m and returns. It blocks only while the buffer is full and,
// with credentials, for up to a second at a topic's first message, to ask for the
// right to write. ctx bounds only those waits.
//
// done is called exactly once. If m cannot be buffered, that happens before
// SendAsync returns. Otherwise it happens on a goroutine of the producer, one
// call at a time and in order within a partition; done must then be quick, and
// must not call the producer. With a nil done, Flush or Close reports a failure.
func (p *Producer) SendAsync(ctx context.Context, m Message, done func(Result, error)) {
	m.Topic = cmp.Or(m.Topic, p.cfg.Topic)
	if p.cfg.Observer != nil {
		m.Headers, done = p.observe(ctx, m, done)
	}
	s, err := p.admit(ctx, &m)
	if err != nil {
		p.report(done, failed(m.Topic), failure(m.Topic, ErrNotWritten, err))
		return
	}
	s.done = done
	p.dispatch(s)
}

// admit gives m its place in the buffer and in a window.
func (p *Producer) admit(ctx context.Context, m *Message) (*send, error) {
	if m.Topic == "" {
		return nil, errors.New("neither the message nor the producer names a topic")
	}
	if err := topicname.Check(m.Topic); err != nil {
		return nil, err
	}
	if err := p.permits.check(ctx, p.client, m.Topic); err != nil {
		return nil, err
	}
	if err := p.label(ctx, m); err != nil {
		return nil, err
	}
	if err := p.stage(ctx, m); err != nil {
		return nil, err
	}
	if p.cfg.transactional {
		if err := p.create(ctx, m.Topic); err != nil {
			return nil, err
		}
	}
	size := m.size()
	switch {
	case size > p.cfg.MaxBatchBytes:
		return nil, fmt.Errorf("the message has %d bytes, and the producer's MaxBatchBytes is %d: %w", size, p.cfg.MaxBatchBytes, kerr.MessageTooLarge)
	case !m.Time.IsZero() && (m.Time.Before(noTimestamp) || m.Time.Year() > maxYear):
		return nil, fmt.Errorf("the time %v is outside the years 1970 to %d", m.Time, maxYear)
	}
	weight := int64(min(size+messageOverhead+len(m.Headers)*headerOverhead, p.cfg.BufferBytes))
	if err := p.buffer.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	s := &send{Context: context.Background(), weight: weight}
	m.copyTo(&s.record)
	s.record.Context = s
	if m.Partition != nil {
		s.placed, s.record.Partition = true, *m.Partition
	}
	now := time.Now()
	if m.Time.IsZero() {
		s.record.Timestamp = now
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.buffer.Release(weight)
		return nil, ErrClosed
	}
	if p.inFlight.Add(1) == 1 {
		p.attemptsAtIdle = p.attemptTracker.attempts.Load()
	}
	s.attemptsAtIdle, s.window = p.attemptsAtIdle, p.windows.join(now)
	return s, nil
}

func (p *Producer) finish(s *send, err error) {
	r := &s.record
	result := Result{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, TopicID: s.topicID}
	if err != nil {
		verdict := p.attemptTracker.verdict(s, err)
		if errors.Is(err, context.DeadlineExceeded) {
			err = p.attemptTracker.timedOut(p.cfg.Timeout)
		} else if errors.Is(err, kerr.TopicAuthorizationFailed) {
			p.permits.forget()
		}
		result, err = failed(r.Topic), failure(r.Topic, verdict, cmp.Or(s.misplaced, err))
	} else if p.cfg.Acks == Ack0 {
		result.Offset = -1
	}
	p.inFlight.Add(-1)
	p.buffer.Release(s.weight)
	p.reporting.Lock()
	p.report(s.done, result, err)
	p.reporting.Unlock()
	s.window.sends.Done()
}

func (p *Producer) report(done func(Result, error), result Result, err error) {
	if done != nil {
		done(result, err)
	} else if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.unreported = cmp.Or(p.unreported, err)
	}
}

func failed(topic string) Result { return Result{Topic: topic, Partition: -1, Offset: -1} }

// Flush waits until every message buffered before the call has its result and
// its callback has returned. It returns the first failure, since the last
// Flush, of a send that had no callback.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	drained := p.windows.seal()
	p.mu.Unlock()
	if p.cfg.Linger > 0 {
		// kgo does not linger while it is being flushed. A route may give it more later.
		hurry, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			for hurry.Err() == nil {
				for _, cl := range p.clients() {
					_ = cl.Flush(hurry) // which only hurry's end can fail
				}
				notify.Sleep(hurry, client.Backoff(1), nil)
			}
		}()
	}
	if !await(ctx, drained) {
		return ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.unreported
	p.unreported = nil
	return err
}

// Close refuses further sends, flushes, which Config.Timeout bounds, and
// disconnects. It returns what Flush does.
func (p *Producer) Close() error {
	p.mu.Lock()
	first := !p.closed
	p.closed = true
	p.mu.Unlock()
	err := p.Flush(context.Background())
	if first {
		for _, cl := range p.clients() {
			cl.Close()
		}
	}
	return err
}

// await reports whether done was closed by the time ctx ended.
func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}
