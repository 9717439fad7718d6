// Package queue serves share groups, which make a work queue of a topic.
//
// A queue is one share group in one partition, which Kafka calls a share-partition. The
// partition's leader runs it: it hands out records and takes their acknowledgements, by the
// rules of package window. Before a worker hears that an acknowledgement succeeded, the
// leader commits it to the group's shard of __share_group_state, which package store keeps.
//
// A group that is deleted and created again is a new incarnation, with a higher number.
// Every command to a shard names its incarnation, so the old group's are refused.
package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

// Config is what a Manager needs from its broker. All of it is required.
type Config struct {
	Host       *replication.Host
	Controller *controller.Controller
	Groups     *group.Coordinator
	Gate       *access.Gate
	Logger     *slog.Logger
}

// Manager is one broker's part in all queues. Its errors carry Kafka's codes.
type Manager struct {
	Config
	replica   func(topic string, index int32) (*partition.Partition, error)
	shards    *shard.Set[*store.Store, shardLeader]
	warnings  rate.Sometimes
	attached  atomic.Int64 // partitions, summed over sessions
	extraOpen atomic.Int64 // see maxExtraOpen
	serving   atomic.Bool  // Serve has set replica

	askHolds func(ctx context.Context, topicID [16]byte) ([]store.Holds, error) // m.holds, except in tests
	outage   atomic.Pointer[outage]                                             // the last failure of askHolds

	starts        singleflight.Group
	subscriptions sync.Map // the subscriptions that Subscribe has handled lately
	retentions    sync.Map // topic id to *retention
	holders       sync.Map // the groups that have held back retention since their last cleanUp
	tallies       tallies
	bound         atomic.Pointer[boundGroups]

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// mu guards the rest, and orders new tasks against Close. Every request takes it, so never
	// wait for a queue's lock while holding it: that lock is held across disk reads.
	mu       sync.Mutex
	queues   map[queueKey]*queue
	sessions map[sessionKey]*Session
	owners   uint64
}

// Partition is a partition as requests name it.
type Partition struct {
	Topic [16]byte
	Index int32
}

// NewManager returns a Manager whose shards may be opened.
func NewManager(cfg Config) *Manager {
	m := &Manager{
		Config: cfg, shards: newShards(), warnings: rate.Sometimes{Interval: 10 * time.Second},
		queues: map[queueKey]*queue{}, sessions: map[sessionKey]*Session{},
	}
	m.askHolds, m.tallies.reading = m.holds, semaphore.NewWeighted(talliers)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Machine returns the state machine for this broker's replica of a shard.
func (m *Manager) Machine(index int32) replication.StateMachine { return m.shards.Machine(index) }

// Serve starts to answer brokers. replica returns a partition's local replica.
func (m *Manager) Serve(replica func(topic string, index int32) (*partition.Partition, error)) {
	m.replica = replica
	m.serving.Store(true)
	commandRPC.Handle(m.Host, m.serveCommand)
	summaryRPC.Handle(m.Host, m.serveSummary)
	storedIncarnationRPC.Handle(m.Host, m.serveStoredIncarnation)
	fencedRPC.Handle(m.Host, m.serveFenced)
	goneRPC.Handle(m.Host, m.serveGone)
	holdsRPC.Handle(m.Host, m.serveHolds)
	incarnationRPC.Handle(m.Host, m.serveIncarnation)
	inspectRPC.Handle(m.Host, m.serveInspect)
	publishRPC.Handle(m.Host, m.servePublish)
	m.tasks.Go(m.runCleanup)
}

// Close stops serving. Acknowledgements that are not stored yet fail.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.tasks.Wait()
	m.shards.Close()
}

func (m *Manager) warn(message string, args ...any) {
	m.warnings.Do(func() { m.Logger.Warn(message, args...) })
}

func (m *Manager) settings(group string) topic.QueueSettings {
	return m.Controller.Image().GroupOverrides(group).QueueSettings()
}

var (
	errUnknownTopic = kafkaerr.New(kerr.UnknownTopicID, "no topic has that id")
	errNotLeader    = kafkaerr.New(kerr.NotLeaderForPartition, "this broker no longer serves the queue's partition")
)

// namedPartition is a partition with its topic's name, from the cluster metadata.
type namedPartition struct {
	store.Partition
	topic string
	key   logKey
}

// logKey is controller.Topic.QueueKey. It differs from the Raft group once a topic has been restored.
type logKey uint64

func (p namedPartition) String() string { return fmt.Sprintf("%s-%d", p.topic, p.Index) }

func (m *Manager) locate(p Partition) (namedPartition, error) {
	t, ok := m.Controller.Image().TopicByID(p.Topic)
	switch {
	case !ok:
		return namedPartition{}, errUnknownTopic
	case t.Internal:
		return namedPartition{}, kafkaerr.New(kerr.TopicAuthorizationFailed, "topic %q is internal", t.Name)
	case p.Index < 0 || int(p.Index) >= len(t.Partitions):
		return namedPartition{}, kafkaerr.New(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", t.Name, p.Index)
	}
	return namedPartition{store.Partition{Topic: p.Topic, Index: p.Index, Raft: uint64(t.Partitions[p.Index].Group)}, t.Name, logKey(t.QueueKey(p.Index))}, nil
}

// localLeader returns the local replica of a partition, and fails unless it is the leader.
func (m *Manager) localLeader(p Partition) (at namedPartition, replica *partition.Partition, offsets partition.Offsets, err error) {
	if at, err = m.locate(p); err != nil {
		return at, nil, offsets, err
	}
	if replica, err = m.replica(at.topic, p.Index); err != nil {
		return at, nil, offsets, err
	}
	if _, err = m.locate(p); err != nil { // the replica may belong to a newer topic of the same name
		return at, nil, offsets, err
	}
	offsets, err = replica.Offsets(-1)
	return at, replica, offsets, err
}

// attach returns a group's queue in a partition that this broker leads, and starts it if need be.
// A session keeps the queue running until it leaves. If s is nil, the queue runs only until it has
// counted its lost records and published its dead letters.
func (m *Manager) attach(group string, p Partition, s *Session) (*queue, error) {
	at, replica, offsets, err := m.localLeader(p)
	if err != nil {
		return nil, err
	}
	return m.joinOrStart(queueKey{group, at.Raft}, s, func() *queue { return newQueue(m, group, at, replica, offsets.Epoch, s) })
}

func (m *Manager) joinOrStart(key queueKey, s *Session, fresh func() *queue) (*queue, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var old *queue
	for m.queues[key] != old {
		if old = m.queues[key]; old == nil {
			break
		}
		m.mu.Unlock()
		joined := s == nil || old.join(s)
		m.mu.Lock()
		if joined {
			return old, nil
		}
	}
	if m.ctx.Err() != nil {
		return nil, errNotLeader
	}
	q := fresh()
	m.queues[key] = q
	m.tasks.Go(func() {
		q.run(old)
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.queues[key] == q {
			delete(m.queues, key)
		}
	})
	return q, nil
}

// fetchError maps an error to one of the codes that Java's share consumer survives in a fetch.
func fetchError(err error) error {
	for _, known := range []error{kerr.UnknownTopicID, kerr.UnknownTopicOrPartition, kerr.KafkaStorageError, kerr.TopicAuthorizationFailed} {
		if errors.Is(err, known) {
			return err
		}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.GroupIDNotFound):
		return kafkaerr.New(kerr.UnknownTopicOrPartition, "%v", err)
	case errors.Is(err, kerr.PolicyViolation):
		return kafkaerr.New(kerr.UnknownServerError, "%v", err)
	}
	return kafkaerr.New(kerr.NotLeaderForPartition, "%v", err)
}
