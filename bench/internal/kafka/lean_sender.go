package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/client"
)

const (
	// maxInFlight requests a broker is what Kafka's idempotent producers allow.
	maxInFlight     = 5
	maxRequestBytes = 4 << 20
	brokerTimeout   = 30 * time.Second
)

// A leanSender behaves as Kafka's producers do: a batch grows until its request
// is written, a request has one batch of each partition, and at acks=all batches
// have sequence numbers.
type leanSender struct {
	topic      *topic
	acks       int16
	producerID int64
	epoch      int16
	queues     []queue
	spare      sync.Pool // of batches
	stop       context.CancelFunc
	stopped    chan struct{}
}

// A queue holds the unanswered batches of a partition, oldest first.
type queue struct {
	mu       sync.Mutex
	batches  []*batch
	written  int // how many of them, on the present link
	sequence int32
	wake     chan struct{} // of the present link
	err      error         // has ended the sender
}

func (t *topic) leanSender(ctx context.Context) (load.Sender, error) {
	s := &leanSender{topic: t, acks: wireAcks[t.spec.Acks], producerID: -1, epoch: -1, queues: make([]queue, t.spec.Partitions)}
	s.spare.New = func() any { return new(batch) }
	if s.acks == -1 {
		if err := s.identify(ctx); err != nil {
			return nil, fmt.Errorf("get a producer id: %w", err)
		}
	}
	partitions := make([]int32, len(s.queues))
	for i := range partitions {
		partitions[i] = int32(i)
	}
	links, err := t.dial(ctx, partitions)
	if err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(ctx)
	s.stopped = make(chan struct{})
	go func() {
		defer close(s.stopped)
		s.fail(t.stayLinked(ctx, partitions, links, s.serve))
	}()
	return s, nil
}

func (s *leanSender) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	return client.Retry(ctx, transient, func() error {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, s.topic.client)
		if err != nil {
			return err
		}
		s.producerID, s.epoch = resp.ProducerID, resp.ProducerEpoch
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

func (s *leanSender) Send(burst *load.Burst) {
	spec, q := &s.topic.spec, &s.queues[burst.Partition]
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		burst.Answer(burst.Count, q.err)
		return
	}
	last := len(q.batches) - 1
	if last < 0 || q.batches[last].sealed || len(q.batches[last].bytes)+burst.Count*(spec.Size+spec.KeySize()+recordFrame) > spec.Batch {
		b := s.spare.Get().(*batch)
		b.reset()
		q.batches = append(q.batches, b)
	}
	q.batches[len(q.batches)-1].add(burst, spec.KeySize(), spec.Size)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// fail answers every record, present and future, with err.
func (s *leanSender) fail(err error) {
	for i := range s.queues {
		q := &s.queues[i]
		q.mu.Lock()
		for _, b := range q.batches {
			b.answer(err)
		}
		q.batches, q.err = nil, err
		q.mu.Unlock()
	}
}

func (s *leanSender) Close() {
	s.stop()
	<-s.stopped
}

// serve writes all that is unanswered on a new link, and what comes later.
func (s *leanSender) serve(ctx context.Context, l *link) error {
	wake, inFlight := make(chan struct{}, 1), make(chan struct{}, maxInFlight)
	for _, p := range l.partitions {
		q := &s.queues[p]
		q.mu.Lock()
		q.wake, q.written = wake, 0
		overdue := len(q.batches) > 0 && time.Since(q.batches[0].bursts[0].Time) > deliveryTimeout
		q.mu.Unlock()
		if overdue {
			return fmt.Errorf("partition %d took no record for %v", p, deliveryTimeout)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = l.Close() })
	group.Go(func() error { return s.readAnswers(l, inFlight) })
	group.Go(func() error { return s.writeRequests(ctx, l, wake, inFlight) })
	return group.Wait()
}

func (s *leanSender) writeRequests(ctx context.Context, l *link, wake <-chan struct{}, inFlight chan struct{}) error {
	var r request
	for {
		select {
		case inFlight <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		for s.gather(l, &r); len(r.batches) == 0; s.gather(l, &r) {
			select {
			case <-wake:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := r.write(l, s.topic.name, s.acks); err != nil {
			return err
		}
		if s.acks == 0 {
			for _, p := range r.partitions {
				_ = s.acknowledge(p) // it was just written
			}
			<-inFlight
		}
	}
}

// gather takes the next batch of each partition, as far as they fit in a request.
func (s *leanSender) gather(l *link, r *request) {
	r.partitions, r.batches = r.partitions[:0], r.batches[:0]
	for size, left := 0, len(l.partitions); left > 0 && size < maxRequestBytes; left-- {
		r.turn = (r.turn + 1) % len(l.partitions)
		p := l.partitions[r.turn]
		q := &s.queues[p]
		q.mu.Lock()
		if q.written < len(q.batches) {
			b := q.batches[q.written]
			switch q.written++; {
			case b.sealed:
			case s.producerID < 0:
				b.seal(-1, -1, -1)
			default:
				b.seal(s.producerID, s.epoch, q.sequence)
				q.sequence = (q.sequence + b.count) & math.MaxInt32
			}
			r.partitions, r.batches, size = append(r.partitions, p), append(r.batches, b), size+len(b.bytes)
		}
		q.mu.Unlock()
	}
}

func (s *leanSender) readAnswers(l *link, inFlight <-chan struct{}) error {
	var buffer []byte
	for resp := (kmsg.ProduceResponse{Version: produceVersion}); ; {
		err := l.read(&buffer, &resp)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 || p.ErrorCode == kerr.DuplicateSequenceNumber.Code {
					err = errors.Join(err, s.acknowledge(p.Partition))
				} else if err == nil {
					err = kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
		if err != nil {
			return err
		}
		select {
		case <-inFlight:
		default:
			return errors.New("the broker answered a request that was not made")
		}
	}
}

// acknowledge answers a partition's oldest batch.
func (s *leanSender) acknowledge(partition int32) error {
	if partition >= 0 && int(partition) < len(s.queues) {
		q := &s.queues[partition]
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.written > 0 {
			q.batches[0].answer(nil)
			s.spare.Put(q.batches[0])
			q.batches, q.written = slices.Delete(q.batches, 0, 1), q.written-1
			return nil
		}
	}
	return fmt.Errorf("the broker acknowledged what was not sent to partition %d", partition)
}
