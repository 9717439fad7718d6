// Package txn coordinates transactions. Each transactional id belongs to one
// shard, a replicated state machine. The shard's leader records which
// partitions a transaction writes to, decides it with one entry of its log, and
// then has a marker written to each of them.
package txn

import (
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// Limits beyond those on one id, which package state gives.
const (
	MaxIDBytes = 1024
	// MaxShardBytes of state make a shard refuse a new id, unless idle ones make
	// room. It refuses further partitions only at twice that, so that the ids it has
	// can go on working.
	MaxShardBytes = 32 << 20
	// MaxShardBacklogBytes of uncommitted writes make a shard tell clients to retry.
	MaxShardBacklogBytes = 4 << 20
)

// Config is what a Coordinator needs from its broker. All of it is required.
type Config struct {
	Shards         int
	NextProducerID func(ctx context.Context, transactionalID string) (int64, error)
	// WriteMarkers tries once to commit a marker in each partition, and returns
	// those that may still lack it.
	WriteMarkers func(context.Context, batch.Marker, []state.Partition) []state.Partition
	// LedElsewhere reports whether another broker serves a shard. It may wait for an election.
	LedElsewhere func(shard int32) bool
	// Recovering reports whether the cluster is recovering from a loss of entries. No client is
	// served meanwhile, so that Retire comes first.
	Recovering func() bool
	Logger     *slog.Logger
}

// Coordinator serves the ids of whichever shards this broker leads. Its errors
// carry Kafka's codes.
type Coordinator struct {
	cfg           Config
	shards        []*shard
	refusals      rate.Sometimes
	maxShardBytes int // MaxShardBytes, but in tests

	mu      sync.Mutex // orders the start of a tenure against Close
	ctx     context.Context
	cancel  context.CancelFunc
	tenures sync.WaitGroup
}

// NewCoordinator returns a coordinator that leads no shard yet.
func NewCoordinator(cfg Config) *Coordinator {
	c := &Coordinator{cfg: cfg, maxShardBytes: MaxShardBytes, refusals: rate.Sometimes{Interval: 10 * time.Second}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for i := range cfg.Shards {
		c.shards = append(c.shards, &shard{coordinator: c, logger: cfg.Logger.With("shard", i)})
	}
	return c
}

// Close stops serving. Requests that are waiting get NOT_COORDINATOR.
func (c *Coordinator) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.tenures.Wait()
}

// Machine returns the state machine for this broker's replica of a shard.
func (c *Coordinator) Machine(shard int32) replication.StateMachine { return c.shards[shard] }

// Shard returns the shard that holds an id. Stored data depends on this
// mapping, so it never changes.
func (c *Coordinator) Shard(id string) (int32, error) {
	if id == "" || len(id) > MaxIDBytes || !utf8.ValidString(id) {
		return 0, kafkaerr.New(kerr.InvalidRequest, "a transactional id must be from 1 to %d bytes of UTF-8", MaxIDBytes)
	}
	return int32(crc32.ChecksumIEEE([]byte(id)) % uint32(len(c.shards))), nil
}

var errNotCoordinator = kafkaerr.New(kerr.NotCoordinator, "this broker does not coordinate the transactional id")

// tenureOf returns the tenure that serves an id.
func (c *Coordinator) tenureOf(id string) (*tenure, error) {
	shard, err := c.Shard(id)
	if err != nil {
		return nil, err
	}
	t := c.shards[shard].tenure.Load()
	if t == nil {
		return nil, errNotCoordinator
	} else if c.cfg.Recovering() {
		return nil, kafkaerr.New(kerr.CoordinatorLoadInProgress, "the cluster's recovery has not finished")
	}
	return t, nil
}

// shard is this broker's replica of one shard, as a replication.StateMachine.
// Apply takes no tenure's lock, so a tenure may propose under it.
type shard struct {
	state.Store
	coordinator *Coordinator
	logger      *slog.Logger
	tenure      atomic.Pointer[tenure] // nil unless this replica leads
	applied     atomic.Int64           // the total bytes of the entries applied
}

func (s *shard) Apply(e log.Entry) any {
	if err := s.Store.Apply(e.Data); err != nil {
		return fmt.Errorf("%w: %w", replication.ErrUnknownEntry, err)
	}
	s.applied.Add(int64(len(e.Data)))
	return nil
}

func (s *shard) Lead(lead *replication.LeaderSession) {
	c := s.coordinator
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	t := newTenure(s, lead, s.All())
	s.tenure.Store(t)
	c.tenures.Go(func() {
		t.run()
		s.tenure.CompareAndSwap(t, nil)
	})
}
