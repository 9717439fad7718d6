// Package partition is one replica of a replicated partition: appends with acknowledgements,
// idempotent producers, transactions, reads, retention, compaction and tiered storage.
//
// Each Raft entry holds either one record batch, in Kafka's format, or one of the partition's
// own commands. The Raft term is Kafka's leader epoch, and the high watermark is the
// offset after the last committed batch. Errors meant for a Kafka client wrap a *kerr.Error. An
// idle partition runs no goroutine and no timer.
//
// Locks are taken in this order: cleaner.mu, leader.proposeLock, and then one of Partition.mu,
// topicDelay.mu, uploader.mu, pins.mu, refusals.mu and watchers.mu.
//
// This package is not supported API, and may change in any release. Programs should use package
// broker and the SDK.
package partition

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
)

const (
	defaultSegmentBytes = 256 << 20
	defaultSegmentAge   = 7 * 24 * time.Hour
)

func withDefaults(s topic.Settings) *topic.Settings {
	s.MaxBatchBytes = s.BatchLimit()
	if s.SegmentBytes <= 0 {
		s.SegmentBytes = defaultSegmentBytes
	}
	if s.SegmentAge <= 0 {
		s.SegmentAge = defaultSegmentAge
	}
	return &s
}

func (p *Partition) groupSettings(s *topic.Settings) replication.Settings {
	return replication.Settings{
		Limits:       log.Limits{SegmentBytes: s.SegmentBytes, SegmentAge: p.segmentAge(s)},
		WriteCaching: s.WriteCaching && !s.Restoring, // the gap after a power cut would pass for loaded
		HoldClock:    s.Restoring,
		Tiered:       s.Tiering.Enabled,
	}
}

// Config says which replica to open.
type Config struct {
	Host      *replication.Host
	Group     replication.GroupID
	Name      string  // for its folder and messages, such as "orders-3"
	Replicas  []int32 // the first is the preferred leader
	Bootstrap bool    // see replication.GroupConfig
	Settings  topic.Settings
	Logger    *slog.Logger // nil is silent
	// Extension is optional. With one, the leader tells its followers of each commit at once,
	// instead of with the next append.
	Extension Extension
	// Remote is the partition's part of the object store, or nil if the broker has none.
	Remote *remote.Log

	// Refresh is optional. The leader calls it before it deletes or compacts records by its settings.
	// It passes any newer settings to Configure, and returns false if it cannot tell whether there are any.
	Refresh func(ctx context.Context) bool
	// Spare is optional. The leader calls it before it deletes by Settings.DefaultSize or compacts by
	// Settings.DefaultPolicy the records below end, and keeps all from the offset that it returns.
	Spare func(ctx context.Context, p *Partition, end int64) int64
}

// Partition is the local replica. Its methods are safe for concurrent use, and
// those that serve clients give NOT_LEADER_OR_FOLLOWER unless it leads.
type Partition struct {
	name         string
	logger       *slog.Logger
	host         *replication.Host
	group        *replication.Group // nil while Open replays the log, so machine must not use it
	settings     atomic.Pointer[topic.Settings]
	leader       atomic.Pointer[leader] // of the latest term that this replica led, which may be over
	becameLeader notify.Broadcast
	extension    Extension
	remote       *remote.Log
	missing      atomic.Pointer[missingObject]
	consent      consent
	watchers     watchers
	refusals     refusals
	cleaner      cleaner
	pins         pins
	invitations  invitations

	// mu guards state and revision. Applying an entry takes it, so its holder must not block.
	mu    sync.Mutex
	state state
	// revision rises after a snapshot install or a compaction. Both change the log and the state,
	// so batches that were read under an earlier revision may not match the present state.
	revision int
}

// Open opens or creates the replica, and joins it to its Raft group.
func Open(cfg Config) (*Partition, error) {
	p := &Partition{name: cfg.Name, logger: cfg.Logger, host: cfg.Host, extension: cfg.Extension, consent: consent{cfg.Refresh, cfg.Spare}}
	if p.logger == nil {
		p.logger = slog.New(slog.DiscardHandler)
	}
	if cfg.Remote != nil {
		p.remote = cfg.Remote.Notifying(p.watchers.wake)
	}
	p.cleaner.maxKeys, p.cleaner.maxSpilled = maxMappedKeys, maxSpilledRecords
	settings := withDefaults(cfg.Settings)
	p.settings.Store(settings)

	var err error
	p.group, err = cfg.Host.Open(replication.GroupConfig{
		ID:        cfg.Group,
		Name:      cfg.Name,
		Voters:    cfg.Replicas,
		Bootstrap: cfg.Bootstrap,
		Storage:   replication.RecordLog,
		Settings:  p.groupSettings(settings),
		Machine:   machine{p},

		AlwaysSync:   func(e log.Entry) bool { return isTransactional(e) || isFeedBatch(e) },
		Gap:          gapBatch,
		PromptCommit: cfg.Extension != nil,
	})
	if err != nil {
		return nil, fmt.Errorf("open partition %s: %w", cfg.Name, err)
	}
	return p, nil
}

// Configure replaces the settings.
func (p *Partition) Configure(s topic.Settings) {
	settings := withDefaults(s)
	p.settings.Store(settings)
	p.group.Configure(p.groupSettings(settings))
	p.watchers.wake() // the delay may be shorter
}

// Now returns the cluster's time, by which records expire and come due. See replication.Host.Now.
func (p *Partition) Now() time.Time { return p.group.Now() }

// Close stops the replica and keeps its data.
func (p *Partition) Close() error { return p.group.Close() }

// Delete stops the replica and removes its data.
func (p *Partition) Delete() error { return p.group.Delete() }

// bounds returns the log start offset and the high watermark, which Settings.Delay has not lowered.
func (p *Partition) bounds() (start, end int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.start, p.state.highWatermark
}
