package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/group/managed"
	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/raftwood/raftwood/internal/queue/store"
	"github.com/raftwood/raftwood/internal/queuemsg"
	"github.com/raftwood/raftwood/replication"
)

// inspections is how many partitions are asked about at once.
const inspections = 32

// Status is a group's standing in one partition.
type Status struct {
	Partition
	Start int64
	Epoch int32
	Lag   int64 // the offsets not finished, or -1 if the partition has no leader
	queuemsg.Counts
}

type inspection struct {
	Group     []byte    `json:"group"`
	Partition Partition `json:"partition"`
	Start     bool      `json:"start,omitempty"` // run the queue, if it is not running
}

type findings struct{ Start, End, Locked int64 }

// Describe returns the partitions in which a group has state. Like Seek and
// Forget, it is for the group's coordinator.
func (m *Manager) Describe(ctx context.Context, group string) ([]Status, error) {
	life, err := m.Groups.ShareIncarnation(ctx, group, false)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	summaries, err := m.summarize(ctx, group, life)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(inspections)
	summaries = slices.DeleteFunc(summaries, func(s store.Summary) bool { return m.deleted(s.Partition) })
	all := make([]Status, len(summaries))
	for i, s := range summaries {
		status := &all[i]
		*status = Status{Partition{s.Partition.Topic, s.Partition.Index}, s.Start, s.Epoch, -1, queuemsg.Counts{Retrying: s.Retrying, Dead: s.Dead, Owed: s.Owed}}
		calls.Go(func() error {
			if found, err := m.inspect(ctx, group, s.Partition, false); err == nil {
				status.Start, status.InFlight = max(s.Start, found.Start), found.Locked
				status.Lag = max(0, min(found.End-s.Start-s.Done, found.End-found.Start))
			}
			return nil
		})
	}
	return all, errors.Join(err, calls.Wait())
}

func (m *Manager) inspect(ctx context.Context, group string, p store.Partition, start bool) (findings, error) {
	return call[findings](ctx, m, replication.GroupID(p.Raft), inspectService, inspection{[]byte(group), Partition{p.Topic, p.Index}, start})
}

func (m *Manager) serveInspect(_ context.Context, in inspection, _ []byte) (findings, error) {
	at, _, offsets, err := m.led(in.Partition)
	if err == nil && in.Start {
		_, err = m.attach(string(in.Group), in.Partition, nil)
	}
	found := findings{Start: offsets.Start, End: offsets.End}
	m.mu.Lock()
	q := m.queues[queueKey{string(in.Group), at.Raft}]
	m.mu.Unlock()
	if q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.window != nil {
			found.Locked = int64(q.window.Locked())
		}
	}
	return found, err
}

// Begin drops what deleted groups of the same name have left, and so fences the
// queues that their sessions keep running. Otherwise a member that joins with
// such a session would work in a state that is about to go. The group's
// coordinator calls it for each member that joins.
func (m *Manager) Begin(ctx context.Context, group string) error {
	life, err := m.Groups.ShareIncarnation(ctx, group, false)
	if err == nil {
		_, err = m.command(ctx, store.Command{Group: []byte(group), Life: life})
	}
	if err != nil {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the queue's state is not ready: %v", err)
	}
	return nil
}

// idleLife returns the life of a group that has no members.
func (m *Manager) idleLife(ctx context.Context, group string, create bool) (int64, error) {
	if group == "" {
		return 0, kafkaerr.New(kerr.InvalidGroupID, "the group id is empty")
	}
	life, err := m.Groups.ShareIncarnation(ctx, group, create)
	if err != nil {
		return 0, err
	}
	g, err := m.Groups.DescribeManaged(managed.Share, group)
	if len(g.Members) > 0 {
		return 0, kafkaerr.New(kerr.NonEmptyGroup, "the group has members")
	}
	return life, err
}

// resetTries is how often a reset may be overtaken by the last writes of
// workers that have left.
const resetTries = 5

// reset commits the Seek or Forget that plan makes, if the group has no members.
// The command may arrive late, or twice, so it names the state as it was before
// the group was found empty. The shard refuses it if a worker has come since.
func (m *Manager) reset(ctx context.Context, group string, create bool, plan func([]store.Summary) (store.Command, error)) error {
	life, err := m.idleLife(ctx, group, create)
	if err != nil {
		return err
	}
	for range resetTries {
		summaries, err := m.summarize(ctx, group, life)
		if err != nil {
			return err
		}
		present, err := m.idleLife(ctx, group, create)
		if err != nil {
			return err
		}
		if present != life {
			life = present
			continue
		}
		c, err := plan(summaries)
		if err != nil {
			return err
		}
		c.Group, c.Life, c.Seen = []byte(group), life, new(uint64)
		for _, s := range summaries {
			*c.Seen = max(*c.Seen, s.Used)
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

// Seek moves a group that has no members, and creates it if need be. It skips
// the seeks that have an Err, and sets that of those it refuses.
func (m *Manager) Seek(ctx context.Context, group string, seeks []*Seek) error {
	return m.reset(ctx, group, true, func([]store.Summary) (store.Command, error) { return m.planSeeks(seeks) })
}

func (m *Manager) planSeeks(seeks []*Seek) (c store.Command, err error) {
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
		}
	}
	if len(c.Seek) > store.MaxPartitions {
		return c, kafkaerr.New(kerr.PolicyViolation, "the request names more than %d partitions", store.MaxPartitions)
	}
	return c, nil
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
	tidyEvery = 2 * time.Second
	// Looking for deleted groups takes a call for each, so it is done less often.
	// A new group never uses their state meanwhile: see Begin.
	groupRounds = 30
)

// keepHouse looks after the shards that this broker leads.
func (m *Manager) keepHouse() {
	for round := 1; pause(m.ctx, tidyEvery); round++ {
		for i := range m.shards {
			if s := &m.shards[i]; s.serving() != nil {
				for _, group := range s.Groups() {
					m.tidy(s, group, round%groupRounds == 0)
				}
			}
		}
	}
}

// tidy drops the state of deleted topics and groups, and has dead letters posted
// that a failover left with no worker to start their queue. What fails is tried
// in a later round.
func (m *Manager) tidy(s *shard, group string, checkLife bool) {
	life, summaries := s.Summarize(group, time.Now().UnixMilli())
	c := store.Command{Group: []byte(group), Life: life}
	if checkLife {
		present, err := m.life(m.ctx, group)
		c.Drop = present > life || errors.Is(err, kerr.GroupIDNotFound)
	}
	for _, summary := range summaries {
		if m.deleted(summary.Partition) {
			c.Forget = append(c.Forget, summary.Partition.Raft)
		} else if _, led := m.Host.Leader(replication.GroupID(summary.Partition.Raft)); led && summary.Owed > 0 && !c.Drop {
			_, _ = m.inspect(m.ctx, group, summary.Partition, true)
		}
	}
	if c.Drop || len(c.Forget) > 0 {
		_, _ = m.command(m.ctx, c)
	}
}
