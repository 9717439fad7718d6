package gateway

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/zmtp"
	"github.com/raftwood/raftwood/producer"
)

const (
	// ingestTimeout outlasts an outage. A PUSH peer cannot hear of a failure, so
	// it is held up instead.
	ingestTimeout = 24 * time.Hour

	// flushTimeout is how long a shutdown waits for the cluster.
	flushTimeout = 10 * time.Second

	// maxLanes limits the topics that one connection remembers.
	maxLanes = 1024
)

// ingest writes what PUSH peers send.
type ingest struct {
	g        *Gateway
	producer *producer.Producer
	peers    atomic.Uint32 // how many have connected
	pending  atomic.Int64  // messages without a result
}

func startIngest(ctx context.Context, g *Gateway) (service, error) {
	p, err := producer.New(ctx, producer.Config{
		Brokers: g.cfg.Brokers, Credentials: g.cfg.Credentials, ClientID: clientID,
		Timeout: ingestTimeout, MaxBatchBytes: g.cfg.MaxMessageBytes,
	})
	return &ingest{g: g, producer: p}, err
}

func (in *ingest) serve(ctx context.Context, c *zmtp.Conn) error {
	var parser parser
	lanes := lanes{count: in.g.cluster.partitionCount, peer: in.peers.Add(1) - 1, chosen: map[string]lane{}}
	done := func(_ producer.Result, err error) {
		if err == nil {
			in.g.tally.written.Add(1)
		} else {
			lanes.failures.Add(1)
			in.g.tally.failed.add(1, "endpoint", "ingest", "peer", c.RemoteAddr(), "cause", err)
		}
		in.pending.Add(-1)
	}
	for ctx.Err() == nil {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		m, err := parser.parse(frames)
		if err != nil {
			in.g.tally.malformed.add(1, "endpoint", "ingest", "peer", c.RemoteAddr(), "cause", err)
			continue
		}
		in.pending.Add(1)
		if m.Key == nil {
			m.Partition = lanes.of(ctx, m.Topic)
		}
		in.producer.SendAsync(ctx, m, done)
	}
	return nil
}

// drain reads on until a lull, so that what peers have sent already is not lost.
func (in *ingest) drain(ctx context.Context) {
	const lull = 100 * time.Millisecond
	for before := int64(-1); ; {
		written := in.g.tally.written.Load()
		if written == before && in.pending.Load() == 0 || !pause(ctx, lull) {
			return
		}
		before = written
	}
}

func (in *ingest) close() error {
	if !closeProducer(in.producer) {
		return fmt.Errorf("the cluster has not acknowledged %d messages after %v", in.pending.Load(), flushTimeout)
	}
	return nil
}

// closeProducer reports whether every send got its result within flushTimeout.
// If not, the producer goes on trying.
func closeProducer(p *producer.Producer) bool {
	closed := make(chan struct{})
	go func() {
		_ = p.Close() // failures go to the callbacks
		close(closed)
	}()
	select {
	case <-closed:
		return true
	case <-time.After(flushTimeout):
		return false
	}
}

// lanes keeps a connection's keyless messages in order, by giving them one
// partition of each topic. Connections take the partitions in turn.
type lanes struct {
	count    func(ctx context.Context, topic string, create bool) (int32, error)
	peer     uint32
	chosen   map[string]lane
	failures atomic.Int64 // of sends; the cause may be that a topic was made again
}

type lane struct {
	partition *int32
	failures  int64 // when it was last checked
}

// of moves a topic's lane only if its partition is known to have gone.
func (l *lanes) of(ctx context.Context, topic string) *int32 {
	chosen, known := l.chosen[topic]
	failures := l.failures.Load()
	if known && chosen.failures == failures {
		return chosen.partition
	}
	// Every topic has a partition 0, and the send reports a lasting fault.
	count, err := l.count(ctx, topic, true)
	if !known || err == nil && *chosen.partition >= count {
		chosen.partition = new(int32(l.peer % uint32(max(count, 1))))
	}
	if !known && len(l.chosen) >= maxLanes {
		clear(l.chosen)
	}
	l.chosen[topic] = lane{chosen.partition, failures}
	return chosen.partition
}
