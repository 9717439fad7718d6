// Package group coordinates consumer groups. Each group belongs to one shard,
// a replicated state machine that holds its offsets and its members.
// The shard's leader also runs the group's membership, in memory.
package group

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// Limits beyond those on one group's members, which packages classic and managed
// state. The shard limits are checked against applied state, so writes in flight may
// pass them by a little.
const (
	MaxGroupIDBytes        = 1024
	maxClientIDBytes       = 255 // a longer one is cut short, not refused
	MaxOffsetMetadataBytes = 4096
	maxWriteBytes          = 8 << 20 // one commit or deletion of offsets, as stored

	maxShardGroups      = 20_000
	maxShardMemberBytes = 32 << 20
	maxShardOffsetBytes = 32 << 20
)

// Config is what a Coordinator needs from its broker. All but Ranks, Restoring and Logger are required.
type Config struct {
	Shards int
	// TopicID looks a partition up in this broker's copy of the cluster metadata.
	TopicID func(topic string, partition int32) (id [16]byte, exists bool)
	// MetadataVersion is the version of that copy. It rises with every change, and means the same
	// on every broker. It distinguishes a deleted topic from one that this broker has not heard of
	// yet.
	MetadataVersion func() uint64
	// Catalog returns the topics in that copy.
	Catalog func() managed.Catalog
	// Settings returns the cluster's settings in that copy.
	Settings func() topic.ClusterSettings
	// Ranks reports whether a queue ranks its topics in that copy.
	Ranks func(group string) bool
	// Restoring reports whether a topic is being restored in that copy.
	Restoring func(topic string) bool
	// SyncMetadata waits until that copy holds all that was committed before the call.
	SyncMetadata func(context.Context) error
	// Now returns the cluster's time, by which offsets age.
	Now func() time.Time
	// LedElsewhere reports whether another broker serves a shard. It may wait for an election.
	LedElsewhere func(shard int32) bool
	Logger       *slog.Logger
}

// Coordinator serves the groups of whichever shards this broker leads. Its
// errors carry Kafka's codes.
type Coordinator struct {
	cfg      Config
	shards   *shard.Set[*store.Store, *leader]
	refusals rate.Sometimes
}

// NewCoordinator returns a coordinator that leads no shard yet.
func NewCoordinator(cfg Config) *Coordinator {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c := &Coordinator{cfg: cfg, refusals: rate.Sometimes{Interval: 10 * time.Second}}
	c.shards = shard.NewSet(shard.Config[*store.Store, *leader]{
		Name: "groups", Shards: cfg.Shards, LedElsewhere: cfg.LedElsewhere, Logger: cfg.Logger,
		NewStore: func() *store.Store { return new(store.Store) },
		Apply:    func(s *store.Store, e log.Entry) (any, error) { return nil, s.Apply(e.Data) },
		Lead:     c.newLeader,
	})
	return c
}

// Close stops serving. Requests that are waiting get NOT_COORDINATOR.
func (c *Coordinator) Close() { c.shards.Close() }

// Machine returns the state machine for this broker's replica of a shard.
func (c *Coordinator) Machine(index int32) replication.StateMachine { return c.shards.Machine(index) }

// Shard returns the shard that holds a group.
func (c *Coordinator) Shard(group string) (int32, error) {
	if len(group) > MaxGroupIDBytes {
		return 0, kafkaerr.New(kerr.InvalidGroupID, "the group id has %d bytes; the limit is %d", len(group), MaxGroupIDBytes)
	}
	return c.shards.Index(group), nil
}

// lock returns the leader of a group's shard, locked.
func (c *Coordinator) lock(group string) (*leader, error) {
	index, err := c.Shard(group)
	if err != nil {
		return nil, err
	}
	return c.shards.Lock(index)
}

// write is shard.Set.Write for the shard that holds a group.
func (c *Coordinator) write(ctx context.Context, group string, propose func(*leader) (*replication.Proposal, error)) error {
	index, err := c.Shard(group)
	if err == nil {
		_, err = c.shards.Write(ctx, index, propose)
	}
	c.logRefusal(group, err)
	return err
}

// logRefusal tells the operator which limit or rule a request met, since most group
// responses have room for a code but not for a message.
func (c *Coordinator) logRefusal(group string, err error) {
	switch kafkaerr.Code(err) {
	case kerr.PolicyViolation.Code, kerr.GroupMaxSizeReached.Code, kerr.MessageTooLarge.Code,
		kerr.InvalidRequest.Code, kerr.InvalidSessionTimeout.Code, kerr.InvalidCommitOffsetSize.Code,
		kerr.InconsistentGroupProtocol.Code:
		c.refusals.Do(func() { c.cfg.Logger.Warn("refused a group request", "group", group, "error", err) })
	}
}
