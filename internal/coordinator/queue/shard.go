package queue

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// shardLeader needs no state beyond its store, where every command is decided as it is applied.
type shardLeader struct {
	*shard.Session
	store *store.Store
}

// applied is the result of a command.
type applied struct {
	state *store.State
	err   error
}

func newShards() *shard.Set[*store.Store, shardLeader] {
	return shard.NewSet(shard.Config[*store.Store, shardLeader]{
		Name: "queues", Shards: controller.QueuesPartitions,
		NewStore: func() *store.Store { return new(store.Store) },
		Lead:     func(session *shard.Session, s *store.Store) shardLeader { return shardLeader{session, s} },
		Apply: func(s *store.Store, e log.Entry) (any, error) {
			var c store.Command
			if err := store.DecodeExactly(e.Data, &c); err != nil {
				return nil, err
			}
			c.Time = e.AppendedAt / int64(time.Millisecond)
			state, err := s.Apply(e.Index, c)
			return applied{state, err}, nil
		},
	})
}

func (m *Manager) raftOf(internalTopic string, index int32) replication.GroupID {
	t, _ := m.Controller.Image().Topic(internalTopic)
	return t.Partitions[index].Group
}

// shardOf returns the Raft group that holds a share group's queue state.
func (m *Manager) shardOf(group string) replication.GroupID {
	return m.raftOf(controller.QueuesTopic, m.shards.Index(group))
}

func (m *Manager) atLevel2() bool { return m.Controller.Image().FeatureLevel() >= formats.Level2 }

// command commits c in its group's shard.
func (m *Manager) command(ctx context.Context, c store.Command) (*store.State, error) {
	c.Large = m.atLevel2()
	return commandRPC.CallLeader(ctx, m.Host, m.shardOf(string(c.Group)), c)
}

func (m *Manager) serveCommand(ctx context.Context, c store.Command) (*store.State, error) {
	entry := store.Encode(c)
	result, err := m.shards.Write(ctx, m.shards.Index(string(c.Group)), func(l shardLeader) (*replication.Proposal, error) {
		if err := l.CheckBacklog(); err != nil {
			return nil, err
		}
		return l.Propose(entry)
	})
	if err != nil {
		return nil, err
	}
	return result.(applied).state, result.(applied).err
}

// summarize returns the partitions in which one incarnation of a group has state.
func (m *Manager) summarize(ctx context.Context, group string, incarnation int64) ([]store.Summary, error) {
	return summaryRPC.CallLeader(ctx, m.Host, m.shardOf(group), store.Command{Group: []byte(group), Incarnation: incarnation})
}

func (m *Manager) serveSummary(ctx context.Context, c store.Command) ([]store.Summary, error) {
	l, err := m.shards.Confirm(ctx, m.shards.Index(string(c.Group)))
	if err != nil {
		return nil, err
	}
	if incarnation, all := l.store.Summarize(string(c.Group), m.Host.Now().UnixMilli()); incarnation == c.Incarnation {
		return all, nil
	}
	return nil, nil
}

// serveStoredIncarnation returns the incarnation of the group whose state the shard holds, or 0.
func (m *Manager) serveStoredIncarnation(ctx context.Context, group []byte) (int64, error) {
	l, err := m.shards.Confirm(ctx, m.shards.Index(string(group)))
	if err != nil {
		return 0, err
	}
	return l.store.Incarnation(string(group)), nil
}

// incarnation returns a share group's incarnation, wherever its coordinator is. It retries until ctx ends.
func (m *Manager) incarnation(ctx context.Context, group string) (int64, error) {
	index, err := m.Groups.Shard(group)
	if err != nil {
		return 0, err
	}
	return incarnationRPC.RetryLeader(ctx, m.Host, m.raftOf(controller.GroupsTopic, index), []byte(group))
}

func (m *Manager) serveIncarnation(ctx context.Context, group []byte) (int64, error) {
	return m.Groups.ShareIncarnation(ctx, string(group), false)
}
