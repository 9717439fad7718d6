package queue

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// maxBacklogBytes of uncommitted commands make a shard tell brokers to retry.
const maxBacklogBytes = 16 << 20

var errNoShard = kafkaerr.New(kerr.NotCoordinator, "this broker cannot serve the queue's shard now")

// shard is this broker's replica of one shard, as a replication.StateMachine.
type shard struct {
	store.Store
	tenure atomic.Pointer[tenure] // the latest, which may have ended
}

type tenure struct {
	*replication.LeaderSession
	backlog atomic.Int64
}

type applied struct {
	state *store.State
	err   error
}

func (s *shard) Apply(e log.Entry) any {
	var c store.Command
	if err := store.DecodeExactly(e.Data, &c); err != nil {
		return fmt.Errorf("%w: %w", replication.ErrUnknownEntry, err)
	}
	if t := s.tenure.Load(); t != nil {
		t.backlog.Add(-int64(len(e.Data)))
	}
	state, err := s.Store.Apply(e.Index, c)
	return applied{state, err}
}

func (s *shard) Lead(lead *replication.LeaderSession) { s.tenure.Store(&tenure{LeaderSession: lead}) }

// serving returns nil unless this replica leads.
func (s *shard) serving() *tenure {
	if t := s.tenure.Load(); t != nil && t.Serving() {
		return t
	}
	return nil
}

// shardOf never changes, since stored data depends on it.
func shardOf(group []byte) int32 {
	return int32(crc32.ChecksumIEEE(group) % controller.QueuesPartitions)
}

func (m *Manager) raftOf(internalTopic string, shard int32) replication.GroupID {
	t, _ := m.Controller.Image().Topic(internalTopic)
	return t.Partitions[shard].Group
}

// command commits c in its group's shard.
func (m *Manager) command(ctx context.Context, c store.Command) (*store.State, error) {
	return call[*store.State](ctx, m, m.raftOf(controller.QueuesTopic, shardOf(c.Group)), commandService, c)
}

func (m *Manager) serveCommand(ctx context.Context, c store.Command, encoded []byte) (*store.State, error) {
	t := m.shards[shardOf(c.Group)].serving()
	if t == nil || t.backlog.Load() > maxBacklogBytes {
		return nil, errNoShard
	}
	proposal, err := t.Propose(log.Entry{Data: encoded, Time: -1})
	if err != nil {
		return nil, errNoShard
	}
	t.backlog.Add(int64(len(encoded)))
	result, err := proposal.Committed(ctx, 0)
	if err != nil {
		return nil, errNoShard
	}
	return result.(applied).state, result.(applied).err
}

// summarize returns the partitions in which one life of a group has state.
func (m *Manager) summarize(ctx context.Context, group string, life int64) ([]store.Summary, error) {
	c := store.Command{Group: []byte(group), Life: life}
	return call[[]store.Summary](ctx, m, m.raftOf(controller.QueuesTopic, shardOf(c.Group)), summaryService, c)
}

func (m *Manager) serveSummary(ctx context.Context, c store.Command, _ []byte) ([]store.Summary, error) {
	s := &m.shards[shardOf(c.Group)]
	if t := s.serving(); t == nil || t.Confirm(ctx) != nil {
		return nil, errNoShard
	}
	if life, all := s.Summarize(string(c.Group), m.Host.Now().UnixMilli()); life == c.Life {
		return all, nil
	}
	return nil, nil
}

// serveKept returns the life whose state the shard has, or 0.
func (m *Manager) serveKept(_ context.Context, group, _ []byte) (int64, error) {
	s := &m.shards[shardOf(group)]
	if s.serving() == nil {
		return 0, errNoShard
	}
	life, _ := s.Summarize(string(group), m.Host.Now().UnixMilli())
	return life, nil
}

// life returns a share group's incarnation, wherever its coordinator is.
func (m *Manager) life(ctx context.Context, group string) (int64, error) {
	shard, err := m.Groups.Shard(group)
	if err != nil {
		return 0, err
	}
	return call[int64](ctx, m, m.raftOf(controller.GroupsTopic, shard), lifeService, []byte(group))
}

func (m *Manager) serveLife(ctx context.Context, group, _ []byte) (int64, error) {
	return m.Groups.ShareIncarnation(ctx, string(group), false)
}
