package zeromq

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/producer"
)

const (
	// writerBytes limits the messages that await the cluster, unless two of the
	// largest take more.
	writerBytes = 32 << 20

	// What a message and each of its headers cost beside their bytes. Neither is
	// less than the producer counts.
	messageOverhead = 320
	headerOverhead  = 64
)

// A writer stores the messages of many peers through one producer, so that they
// share batches, and yet lets a message that the cluster refuses fail alone. For
// that it picks each one's partition itself, and keeps a backlog for each.
type writer struct {
	producer *producer.Producer
	counts   partitionCounts
	timeout  time.Duration
	capacity int64
	room     *semaphore.Weighted
	sending  sync.WaitGroup // the backlogs that are

	mu       sync.Mutex
	backlogs map[destination]*backlog
	turn     uint32 // of the messages that may go to any partition
}

// A destination is a partition of a topic, or of its staging topic.
type destination struct {
	place
	delayed bool
}

// A pendingMessage owns its memory.
type pendingMessage struct {
	producer.Message
	weight int64
	queued time.Time
	done   func(producer.Result, error)
}

// newWriter makes a writer whose messages wait their turn for up to timeout, and
// are then retried for as long.
func newWriter(ctx context.Context, g *Gateway, timeout time.Duration) (*writer, error) {
	capacity := max(writerBytes, 2*g.cfg.MaxMessageBytes)
	p, err := producer.New(ctx, producer.Config{
		Brokers: g.cfg.Brokers, Credentials: g.cfg.Credentials, ClientID: clientID,
		Timeout: timeout, MaxBatchBytes: g.cfg.MaxMessageBytes,
		BufferBytes: 2 * capacity, // ours binds first
	})
	if err != nil {
		return nil, err
	}
	return &writer{
		producer: p, counts: partitionCounts{cluster: g.cluster, topics: map[string]partitionCount{}}, timeout: timeout,
		capacity: int64(capacity), room: semaphore.NewWeighted(int64(capacity)), backlogs: map[destination]*backlog{},
	}, nil
}

// send copies m, and calls done once, from any goroutine. It blocks while the writer
// is full, and to look a topic up. If m has no key, it goes to its topic's lane, or
// with nil lanes to any partition.
func (w *writer) send(ctx context.Context, m producer.Message, lanes *lanes, done func(producer.Result, error)) {
	size := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += len(h.Key) + len(h.Value)
	}
	weight, now := min(int64(size+messageOverhead+len(m.Headers)*headerOverhead), w.capacity), time.Now()
	partitions, err := w.counts.of(ctx, m.Topic, now, w.timeout)
	if err == nil {
		err = w.room.Acquire(ctx, weight)
	}
	if err != nil {
		done(producer.Result{}, notSent(m.Topic, err))
		return
	}
	p := &pendingMessage{Message: detach(m, size), weight: weight, queued: now, done: done}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case p.Key != nil:
		w.enqueue(p, p.partitionByKey(partitions))
	case lanes != nil:
		w.enqueue(p, lanes.of(p.Topic, partitions))
	default:
		w.enqueue(p, w.idlePartition(p, partitions))
	}
}

func (p *pendingMessage) partitionByKey(partitions int32) int32 {
	return int32(byKey.Partition(&kgo.Record{Key: p.Key}, int(partitions)))
}

func (p *pendingMessage) destination(partition int32) destination {
	return destination{place{p.Topic, partition}, p.Delay != 0 || !p.DeliverAt.IsZero()}
}

// idlePartition takes the partitions in turn, but passes over those with messages
// on their way, which may be stuck. The caller holds mu.
func (w *writer) idlePartition(p *pendingMessage, partitions int32) int32 {
	const tries = 8
	w.turn++
	for i := range uint32(min(partitions, tries)) {
		partition := int32((w.turn + i) % uint32(partitions))
		if b := w.backlogs[p.destination(partition)]; b == nil || !b.sending {
			return partition
		}
	}
	return int32(w.turn % uint32(partitions))
}

func notSent(topic string, cause error) error {
	return fmt.Errorf("send to %q: %w: %w", topic, producer.ErrNotWritten, cause)
}

// detach copies m's frames, which have the given size in all.
func detach(m producer.Message, size int) producer.Message {
	arena := make([]byte, 0, size)
	clone := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		arena = append(arena, b...)
		return arena[len(arena)-len(b):]
	}
	m.Key, m.Value, m.Headers = clone(m.Key), clone(m.Value), slices.Clone(m.Headers)
	for i := range m.Headers {
		m.Headers[i].Value = clone(m.Headers[i].Value)
	}
	return m
}

// close follows the last send. If ctx ends before each has its result, the writer
// goes on trying.
func (w *writer) close(ctx context.Context) {
	closed := make(chan struct{})
	go func() {
		w.sending.Wait()
		_ = w.producer.Close() // failures go to the callbacks
		close(closed)
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}
