package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
)

// A group starts in all of a topic's partitions at once. In those that exist then, it starts
// where its settings say, and in any that are added later it starts at the first record. So a
// group with state in one partition has work in all of them, even where it has no state yet.

// startPolicy is the part of a group's settings that chooses its start offset.
type startPolicy struct {
	Earliest  bool          `json:"earliest,omitempty"`
	Ago       time.Duration `json:"ago,omitempty"`
	Committed bool          `json:"committed,omitempty"`
	// Bindings choose no offset, but a leader that has not heard of them must not start the queue.
	Bindings string `json:"bindings,omitempty"`
}

func startPolicyOf(s topic.QueueSettings) *startPolicy {
	return &startPolicy{s.FromEarliest, s.FromAgo, s.ReadCommitted, s.Bindings}
}

// in returns the offset that the policy chooses now. "Latest" is the high watermark, or the last
// stable offset for a read-committed group.
func (o startPolicy) in(p *partition.Partition, epoch int32) (int64, error) {
	offsets, err := p.PrivateOffsets(epoch)
	end := offsets.HighWatermark
	if o.Committed {
		end = offsets.LastStable
	}
	switch {
	case o.Earliest:
		return offsets.Start, err
	case o.Ago == 0 || err != nil:
		return end, err
	}
	found, err := p.FindTime(epoch, max(0, p.Now().Add(-o.Ago).UnixMilli()))
	if found.Offset < 0 {
		return end, err
	}
	return min(found.Offset, end), err
}

// topicStart asks for a group to have state in every partition of a topic.
type topicStart struct {
	topic [16]byte
	// ifKnown skips the topic unless the group already has state in some partition of it.
	ifKnown bool
	// awaited says that the topic was created after a member had subscribed to it, so all its
	// partitions count as added later.
	awaited bool
}

// unstarted returns the partitions of t that are missing from states, which are the group's states
// in t. added are those created after the group started in t.
func (in topicStart) unstarted(t *controller.Topic, states []store.Summary) (added, others []store.Partition) {
	if len(states) == 0 && in.ifKnown {
		return nil, nil
	}
	// The oldest states were created together, for the partitions that t had at that time.
	oldest, startedAt, started := uint64(math.MaxUint64), uint64(0), map[int32]bool{}
	for _, s := range states {
		oldest, started[s.Partition.Index] = min(oldest, s.CreationIndex), true
	}
	for _, s := range states {
		if s.CreationIndex == oldest && int(s.Partition.Index) < len(t.Partitions) {
			startedAt = max(startedAt, t.Partitions[s.Partition.Index].Created)
		}
	}
	for i, p := range t.Partitions {
		missing := store.Partition{Topic: t.ID, Index: int32(i), Raft: uint64(p.Group)}
		switch {
		case started[missing.Index]:
		case p.Created > startedAt && (len(states) > 0 || in.awaited):
			added = append(added, missing)
		default:
			others = append(others, missing)
		}
	}
	return added, others
}

// unstarted is topicStart.unstarted for several topics, given all of the group's states.
func (m *Manager) unstarted(starts []topicStart, states []store.Summary) (added, others []store.Partition) {
	img, byTopic := m.Controller.Image(), map[[16]byte][]store.Summary{}
	for _, s := range states {
		byTopic[s.Partition.Topic] = append(byTopic[s.Partition.Topic], s)
	}
	for _, in := range starts {
		if t, ok := img.TopicByID(in.topic); ok && !t.Internal {
			a, o := in.unstarted(t, byTopic[t.ID])
			added, others = append(added, a...), append(others, o...)
		}
	}
	return added, others
}

// startTopics creates a group's missing states in some topics. It skips a partition if it needs
// the leader to choose a start offset and the leader does not answer.
func (m *Manager) startTopics(ctx context.Context, group string, incarnation int64, starts []topicStart) error {
	for range resetTries {
		states, err := m.summarize(ctx, group, incarnation)
		if err != nil {
			return err
		}
		added, others := m.unstarted(starts, states)
		if len(others) > 0 {
			// A start is chosen only once, so it waits for settings and partitions that
			// this broker may not have heard of yet.
			if err := m.Controller.Sync(ctx); err != nil {
				return err
			}
			added, others = m.unstarted(starts, states)
		}
		// With Seen at 0, the shard refuses to overwrite any existing state.
		c := store.Command{Group: []byte(group), Incarnation: incarnation, Seen: new(uint64)}
		for _, p := range added {
			c.Seek = append(c.Seek, store.Seek{Partition: p})
		}
		for i, found := range m.inspectAll(ctx, group, others, startPolicyOf(m.settings(group))) {
			if found != nil && found.Origin != nil {
				c.Seek = append(c.Seek, store.Seek{Partition: others[i], Start: *found.Origin})
			}
		}
		if len(c.Seek) == 0 {
			return nil
		}
		c.Seek = c.Seek[:min(len(c.Seek), store.MaxPartitions)]
		if _, err := m.command(ctx, c); !errors.Is(err, kerr.NonEmptyGroup) {
			return err
		}
	}
	return store.ErrUsed
}

type subscription struct {
	group string
	topic [16]byte
}

// Subscribe starts a group in the topics that a member's heartbeat names or is assigned, if the
// member may read them. The group's coordinator calls it before it replies. If it fails, the first
// fetch from the topic does the work.
func (m *Manager) Subscribe(ctx context.Context, rights *access.Rights, group string, joins bool, named []string, assigned *assign.Set) {
	img, met := m.Controller.Image(), map[[16]byte]bool{}
	var starts []topicStart
	consider := func(t *controller.Topic, awaited bool) {
		if t == nil || met[t.ID] || !rights.Allows(access.Read, access.Topic, t.Name) {
			return
		}
		met[t.ID] = true
		if _, done := m.subscriptions.Load(subscription{group, t.ID}); joins || !done {
			starts = append(starts, topicStart{topic: t.ID, awaited: awaited})
		}
	}
	for _, name := range named {
		t, _ := img.Topic(name)
		consider(t, false)
	}
	if assigned != nil {
		// The group started in a topic that existed when a member named it. So an assigned topic
		// without state was created after the subscription.
		for _, a := range assigned.ByTopic() {
			t, _ := img.TopicByID(a.ID)
			consider(t, true)
		}
	}
	if len(starts) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	incarnation, err := m.Groups.ShareIncarnation(ctx, group, false)
	if err == nil {
		err = m.startTopics(ctx, group, incarnation, starts)
	}
	if err != nil {
		m.warn("cannot start a queue in its topics", "group", group, "error", err)
	}
	for _, in := range starts {
		m.subscriptions.Store(subscription{group, in.topic}, nil)
	}
}

// open takes ownership of the queue's stored state, and creates the state if there is none.
func (q *queue) open() (*store.State, error) {
	open := &store.Open{Seek: store.Seek{Partition: q.at.Partition}, Epoch: q.epoch, IfExists: true}
	state, err := q.command(store.Command{Open: open})
	if state != nil || err != nil {
		return state, err
	}
	refusal := q.startTopic()
	if state, err = q.command(store.Command{Open: open}); state != nil || err != nil {
		return state, err
	}
	return nil, cmp.Or(refusal, errNotLeader) // the next fetch tries again
}

// startTopic starts the group in the queue's topic. Concurrent calls from the queues of the
// topic's other partitions share one attempt.
func (q *queue) startTopic() error {
	// Only a worker may start a group in a new topic. Otherwise background work could bring back
	// offsets that an operator has deleted.
	in := topicStart{topic: q.at.Topic, ifKnown: q.sessionless}
	done := q.m.starts.DoChan(fmt.Sprint(q.incarnation, in, q.group), func() (any, error) {
		ctx, cancel := context.WithTimeout(q.m.ctx, 2*callTimeout)
		defer cancel()
		return nil, q.m.startTopics(ctx, q.group, q.incarnation, []topicStart{in})
	})
	select {
	case result := <-done:
		return result.Err
	case <-q.ctx.Done():
		return errNotLeader
	}
}

// implied returns states for the partitions in which a queue has work but no state
// yet. Start is -1 where it is unknown.
func (m *Manager) implied(ctx context.Context, group string, states []store.Summary) (all []store.Summary) {
	var starts []topicStart
	for _, s := range states {
		if in := (topicStart{topic: s.Partition.Topic}); !slices.Contains(starts, in) {
			starts = append(starts, in)
		}
	}
	added, others := m.unstarted(starts, states)
	for _, p := range added {
		all = append(all, store.Summary{Partition: p})
	}
	for i, found := range m.inspectAll(ctx, group, others, startPolicyOf(m.settings(group))) {
		s := store.Summary{Partition: others[i], Start: -1}
		if found != nil && found.Origin != nil {
			s.Start = *found.Origin
		}
		all = append(all, s)
	}
	return all
}
