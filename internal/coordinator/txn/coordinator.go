// Package txn coordinates transactions. Each transactional id belongs to one
// shard, a replicated state machine. The shard's leader records which
// partitions a transaction writes to, decides it with one entry of its log, and
// then has a marker written to each of them.
package txn

import (
	"context"
	"log/slog"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// Limits beyond those on one id, which package state gives.
const (
	maxIDBytes = 1024
	// A shard with maxShardBytes of state refuses new ids, unless it can drop idle ones. It
	// refuses to add partitions only at twice that size, so that its existing ids keep working.
	maxShardBytes = 32 << 20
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
	// Recovering reports whether the cluster is recovering from a loss of committed entries. No
	// client is served meanwhile, so that Retire fences them all first.
	Recovering func() bool
	// MaxTimeout returns the longest transaction timeout that a producer may now ask for.
	MaxTimeout func() time.Duration
	Logger     *slog.Logger
}

// Coordinator serves the ids of whichever shards this broker leads. Its errors
// carry Kafka's codes.
type Coordinator struct {
	cfg        Config
	shards     *shard.Set[*state.Store, *leader]
	refusals   rate.Sometimes
	shardLimit int // maxShardBytes, except in tests
}

// NewCoordinator returns a coordinator that leads no shard yet.
func NewCoordinator(cfg Config) *Coordinator {
	c := &Coordinator{cfg: cfg, shardLimit: maxShardBytes, refusals: rate.Sometimes{Interval: 10 * time.Second}}
	c.shards = shard.NewSet(shard.Config[*state.Store, *leader]{
		Name: "transactions", Shards: cfg.Shards, LedElsewhere: cfg.LedElsewhere, Logger: cfg.Logger,
		NewStore: func() *state.Store { return new(state.Store) },
		Apply:    func(s *state.Store, e log.Entry) (any, error) { return nil, s.Apply(e.Data) },
		Lead:     c.newLeader,
	})
	return c
}

// Close stops serving. Requests that are waiting get NOT_COORDINATOR.
func (c *Coordinator) Close() { c.shards.Close() }

// Machine returns the state machine for this broker's replica of a shard.
func (c *Coordinator) Machine(index int32) replication.StateMachine { return c.shards.Machine(index) }

// Shard returns the shard that holds an id.
func (c *Coordinator) Shard(id string) (int32, error) {
	if id == "" || len(id) > maxIDBytes || !utf8.ValidString(id) {
		return 0, kafkaerr.New(kerr.InvalidRequest, "a transactional id must be from 1 to %d bytes of UTF-8", maxIDBytes)
	}
	return c.shards.Index(id), nil
}

// leaderOf returns the leader of an id's shard, for a client's request.
func (c *Coordinator) leaderOf(id string) (*leader, error) {
	index, err := c.Shard(id)
	if err != nil {
		return nil, err
	}
	l, err := c.shards.Leader(index)
	if err == nil && c.cfg.Recovering() {
		return nil, kafkaerr.New(kerr.CoordinatorLoadInProgress, "the cluster's recovery has not finished")
	}
	return l, err
}
