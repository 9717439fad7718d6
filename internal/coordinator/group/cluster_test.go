package group

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// metadata is one version of the cluster's topics, by name. Each has as many
// partitions as a test cares to name.
type metadata struct {
	version uint64
	ids     map[string]byte
}

func (m *metadata) with(topic string, id byte) *metadata {
	next := &metadata{m.version + 1, maps.Clone(m.ids)}
	next.ids[topic] = id
	return next
}

func (m *metadata) Version() uint64 { return m.version }
func (m *metadata) Names() []string { return slices.Collect(maps.Keys(m.ids)) }

// Topic tells assignors of two partitions.
func (m *metadata) Topic(name string) (assign.Topic, bool) {
	return assign.Topic{Name: name, ID: [16]byte{m.ids[name]}, Partitions: 2}, m.ids[name] != 0
}

func (m *metadata) TopicName(id [16]byte) (string, bool) {
	for name, known := range m.ids {
		if known != 0 && id == [16]byte{known} {
			return name, true
		}
	}
	return "", false
}

var founding = &metadata{1, map[string]byte{"t": 1}}

// member is a coordinator of one shard on a real replication host.
type member struct {
	*Coordinator
	t        *testing.T
	id       int32
	applying sync.Mutex
	metadata atomic.Pointer[metadata]
	logPath  string

	// retention is offsets.retention.minutes in the member's metadata, and syncMetadata
	// stands for the controller.
	retention    atomic.Int64
	syncMetadata atomic.Pointer[func() error]
}

type cluster struct {
	*hosttest.Cluster
	t       *testing.T
	members []*member
}

func startCluster(t *testing.T, size int) *cluster {
	t.Parallel()
	c := &cluster{Cluster: hosttest.Start(t, size), t: t}
	for _, id := range c.IDs() {
		m := &member{t: t, id: id, logPath: filepath.Join(t.TempDir(), "log")}
		logFile, err := os.Create(m.logPath)
		expect(t, "making the log", err, nil)
		t.Cleanup(func() { _ = logFile.Close() })
		m.metadata.Store(founding)
		m.Coordinator = NewCoordinator(Config{
			Shards: 1, Logger: slog.New(slog.NewTextHandler(logFile, nil)),
			TopicID: func(topic string, partition int32) ([16]byte, bool) {
				id := m.metadata.Load().ids[topic]
				return [16]byte{id}, id != 0 && partition >= 0
			},
			MetadataVersion: func() uint64 { return m.metadata.Load().version },
			Catalog:         func() managed.Catalog { return m.metadata.Load() },
			Settings: func() topic.ClusterSettings {
				return topic.ClusterSettings{OffsetsRetention: time.Duration(m.retention.Load())}
			},
			SyncMetadata: func(context.Context) error {
				if sync := m.syncMetadata.Load(); sync != nil {
					return (*sync)()
				}
				return nil
			},
			Now: time.Now,
		})
		t.Cleanup(m.Close)
		_, err = c.Host(id).Open(replication.GroupConfig{
			ID: 1, Name: "groups", Voters: c.IDs(), Bootstrap: true, Storage: replication.StateLog, Machine: pausable{m.Machine(0), &m.applying},
		})
		if err != nil {
			t.Fatal(err)
		}
		c.members = append(c.members, m)
	}
	return c
}

// leader waits until a member other than not is serving. With nil it waits for
// the preferred one, to which any other would soon hand over.
func (c *cluster) leader(not *member) (leader *member) {
	c.t.Helper()
	wait.For(c.t, "a coordinator", func() bool {
		for _, m := range c.members {
			if _, _, err := m.Describe(""); err == nil && m != not && (not != nil || m.id == 1) {
				leader = m
			}
		}
		return leader != nil
	})
	return leader
}

// state returns the leader's state, once m holds the lease.
func (m *member) state() (l *leader) {
	m.t.Helper()
	wait.For(m.t, "the lease", func() bool {
		var err error
		l, err = m.shards.Leader(0)
		return err == nil
	})
	return l
}

// pausable is a state machine that applies nothing while its lock is held.
type pausable struct {
	replication.StateMachine
	*sync.Mutex
}

func (p pausable) Apply(e log.Entry) any {
	p.Lock()
	defer p.Unlock()
	return p.StateMachine.Apply(e)
}

func outsider(topic string, offset int64) CommitRequest {
	return CommitRequest{Generation: -1, Retention: -1, Topics: []TopicOffsets{{Topic: topic, Offsets: []Offset{{Offset: offset}}}}}
}

func (m *member) offset(ctx context.Context, group, topic string) (int64, error) {
	found, err := m.NewReader().Offsets(ctx, FetchRequest{Group: group, Topics: []Partitions{{Topic: topic, Partitions: []int32{0}}}})
	if err != nil {
		return 0, err
	}
	return found[0].Offsets[0].Offset, nil
}

func (m *member) expectOffset(t *testing.T, group, topic string, want int64) {
	t.Helper()
	if got, err := m.offset(t.Context(), group, topic); got != want || err != nil {
		t.Fatalf("group %s has offset %d in %s (%v), want %d", group, got, topic, err, want)
	}
}

func joining(instance string) classic.JoinRequest {
	return classic.JoinRequest{
		Identity: classic.Identity{InstanceID: instance}, SessionTimeout: time.Minute, RebalanceTimeout: time.Minute,
		ProtocolType: "consumer", Protocols: []classic.Protocol{{Name: "range"}},
	}
}

// joinAlone makes a stable group of one member, in generation 1.
func (m *member) joinAlone(t *testing.T, group string, r classic.JoinRequest) classic.Identity {
	t.Helper()
	joined := m.Join(t.Context(), group, r)
	expect(t, "joining", joined.Err, nil)
	who := classic.Identity{MemberID: joined.MemberID, InstanceID: r.InstanceID}
	expect(t, "syncing", m.Sync(t.Context(), group, classic.SyncRequest{Identity: who, Generation: 1}).Err, nil)
	return who
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
