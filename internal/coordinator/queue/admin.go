package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Begin drops the state that deleted groups of the same name have left, which fences any queues
// that their sessions still keep running. Otherwise a member that joins with such a session would
// use a state that is about to be deleted. The group's coordinator calls Begin for each member
// that joins.
func (m *Manager) Begin(ctx context.Context, group string) error {
	begin := func() error {
		incarnation, err := m.Groups.ShareIncarnation(ctx, group, false)
		if err == nil {
			_, err = m.command(ctx, store.Command{Group: []byte(group), Incarnation: incarnation})
		}
		return err
	}
	if err := m.retryIfFenced(ctx, group, begin); err != nil {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the queue's state is not ready: %v", err)
	}
	return nil
}

// retryIfFenced runs do, which looks up the group's incarnation and sends a command. After a
// recovery or a restore, the group's coordinator may have a lower incarnation than the queue's
// shard, which then fences the command. In that case the group is renumbered to the higher one, so
// it takes over that state, and do runs again.
func (m *Manager) retryIfFenced(ctx context.Context, group string, do func() error) error {
	err := do()
	if !errors.Is(err, kerr.FencedStateEpoch) || m.Controller.Image().FeatureLevel() < formats.Level2 {
		return err
	}
	kept, err := storedIncarnationRPC.CallLeader(ctx, m.Host, m.shardOf(group), []byte(group))
	if err == nil {
		err = m.Groups.RenumberShare(ctx, group, kept)
	}
	if err != nil {
		return err
	}
	return do()
}

// emptyGroupIncarnation returns the incarnation of a group, and fails if it has members.
func (m *Manager) emptyGroupIncarnation(ctx context.Context, group string, create bool) (int64, error) {
	if group == "" {
		return 0, kafkaerr.New(kerr.InvalidGroupID, "the group id is empty")
	}
	incarnation, err := m.Groups.ShareIncarnation(ctx, group, create)
	if err != nil {
		return 0, err
	}
	g, err := m.Groups.DescribeManaged(managed.Share, group)
	if len(g.Members) > 0 {
		return 0, kafkaerr.New(kerr.NonEmptyGroup, "the group has members")
	}
	return incarnation, err
}

// resetTries bounds the tries of a reset that conflicts with the last writes of departed workers.
const resetTries = 5

// reset commits the Seek or Forget that plan returns, if the group has no members. The command may
// arrive late or twice, so it is conditional on the state as it was before the group was found
// empty. The shard refuses it if a worker has used the state since.
func (m *Manager) reset(ctx context.Context, group string, create bool, plan func([]store.Summary) (store.Command, error)) error {
	return m.retryIfFenced(ctx, group, func() error { return m.resetIncarnation(ctx, group, create, plan) })
}

func (m *Manager) resetIncarnation(ctx context.Context, group string, create bool, plan func([]store.Summary) (store.Command, error)) error {
	incarnation, err := m.emptyGroupIncarnation(ctx, group, create)
	if err != nil {
		return err
	}
	for range resetTries {
		summaries, err := m.summarize(ctx, group, incarnation)
		if err != nil {
			return err
		}
		present, err := m.emptyGroupIncarnation(ctx, group, create)
		if err != nil {
			return err
		}
		if present != incarnation {
			incarnation = present
			continue
		}
		c, err := plan(summaries)
		if err != nil {
			return err
		}
		c.Group, c.Incarnation, c.Seen = []byte(group), incarnation, new(uint64)
		for _, s := range summaries {
			*c.Seen = max(*c.Seen, s.LastUsed)
		}
		if _, err := m.command(ctx, c); !errors.Is(err, kerr.NonEmptyGroup) {
			return err
		}
	}
	return store.ErrUsed
}

// Seek is a new start in one partition, and its outcome.
type Seek struct {
	Partition
	Start int64
	Err   error
}

// Seek sets the start offsets of a group that has no members, and creates the group if need be. It
// skips the seeks that have an Err, and sets Err on those that it refuses.
func (m *Manager) Seek(ctx context.Context, group string, seeks []*Seek) error {
	return m.reset(ctx, group, true, func(states []store.Summary) (store.Command, error) {
		return m.planSeeks(ctx, group, states, seeks)
	})
}

func (m *Manager) planSeeks(ctx context.Context, group string, states []store.Summary, seeks []*Seek) (c store.Command, err error) {
	var partitions []store.Partition
	for _, s := range seeks {
		at, err := m.locate(s.Partition)
		switch {
		case s.Err != nil:
		case err != nil:
			s.Err = err
		case s.Start < 0:
			s.Err = kafkaerr.New(kerr.InvalidRequest, "the start offset %d is negative", s.Start)
		default:
			c.Seek = append(c.Seek, store.Seek{Partition: at.Partition, Start: s.Start})
			partitions = append(partitions, at.Partition)
		}
	}
	if len(c.Seek) > store.MaxPartitions {
		return c, kafkaerr.New(kerr.PolicyViolation, "the request names more than %d partitions", store.MaxPartitions)
	}
	for i, found := range m.inspectAll(ctx, group, partitions, nil) {
		if found != nil {
			c.Seek[i].Start = found.startFor(c.Seek[i], states)
		}
	}
	return c, nil
}

// startFor returns where a seek leads. A client is not shown the private batches at the log's end.
func (found *inspectReply) startFor(seek store.Seek, states []store.Summary) int64 {
	start := max(seek.Start, found.Start) // or old deletions would count as losses
	if found.PrivateTail == 0 || start != found.End-found.PrivateTail {
		return start
	}
	// If the log has nothing else, the client may mean its start or its end. Staying in place
	// neither skips a redriven record nor repeats one.
	if i := slices.IndexFunc(states, func(s store.Summary) bool { return s.Partition == seek.Partition }); i >= 0 && start == found.Start {
		return min(max(start, states[i].Start), found.End)
	}
	return found.End
}

// Forget deletes the state of a group without members in some topics, and
// returns those in which it had any.
func (m *Manager) Forget(ctx context.Context, group string, topics map[[16]byte]bool) (had map[[16]byte]bool, err error) {
	err = m.reset(ctx, group, false, func(summaries []store.Summary) (c store.Command, _ error) {
		had = map[[16]byte]bool{}
		for _, s := range summaries {
			if topics[s.Partition.Topic] {
				had[s.Partition.Topic], c.Forget = true, append(c.Forget, s.Partition.Raft)
			}
		}
		return c, nil
	})
	return had, err
}

func (m *Manager) deleted(p store.Partition) bool {
	img := m.Controller.Image()
	_, exists := img.TopicByID(p.Topic)
	return !exists && img.Issued(replication.GroupID(p.Raft))
}

const (
	cleanupInterval = 2 * time.Second
	// Checking whether a group was deleted takes a call, so it is done only every groupRounds
	// rounds. Begin keeps a new group from using the old state meanwhile. Groups that may be
	// holding back retention are checked in every round.
	groupRounds = 30
)

// runCleanup runs cleanUp for the groups of the shards that this broker leads, until Close.
func (m *Manager) runCleanup() {
	for round := 1; notify.Sleep(m.ctx, cleanupInterval, nil); round++ {
		for index := range m.shards.Len() {
			if l, err := m.shards.Leader(index); err == nil {
				for _, group := range l.store.Groups() {
					_, holder := m.holders.LoadAndDelete(group)
					m.cleanUp(l.store, group, holder || round%groupRounds == 0)
				}
			}
		}
		if round%groupRounds == 0 {
			m.holders.Clear()
			m.subscriptions.Clear()
			m.forgetDeletedTopics()
		}
	}
}

// cleanUp drops the state of deleted topics and groups. It also starts any queue that has
// unpublished dead letters, since after a failover there may be no worker to start it. Whatever
// fails is tried again in a later round.
func (m *Manager) cleanUp(s *store.Store, group string, checkIncarnation bool) {
	incarnation, summaries := s.Summarize(group, m.Host.Now().UnixMilli())
	c := store.Command{Group: []byte(group), Incarnation: incarnation}
	if checkIncarnation {
		ctx, cancel := context.WithTimeout(m.ctx, callTimeout)
		present, err := m.incarnation(ctx, group)
		cancel()
		c.Drop = present > incarnation || errors.Is(err, kerr.GroupIDNotFound)
	}
	for _, summary := range summaries {
		if m.deleted(summary.Partition) {
			c.Forget = append(c.Forget, summary.Partition.Raft)
		} else if _, led := m.Host.Leader(replication.GroupID(summary.Partition.Raft)); led && summary.Owed > 0 && !c.Drop {
			_, _ = m.inspect(m.ctx, summary.Partition, inspectRequest{Group: c.Group, Start: true})
		}
	}
	if c.Drop || len(c.Forget) > 0 {
		_, _ = m.command(m.ctx, c)
	}
}
