package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/partition"
)

// A record that a share group has not finished must not be deleted by age. A partition does
// not know which groups read it, since a group needs no running worker to exist. So its leader
// asks every shard for the groups' holds before it deletes by age. It also asks after anything
// else has advanced the log start offset, so that the groups count what they have lost.

// holdsLifetime is how long the shards' answer is reused for all partitions of a topic, and how
// long a failure is reused for all topics. It counts from the end of the call.
const holdsLifetime = time.Second

// retention is what this broker knows of the queues' holds on one topic.
type retention struct {
	mu              iolock.Mutex // held while the shards are asked
	asked, answered time.Time
	holds           []store.Holds
	err             error

	partitions map[int32]*observations
}

// outage is a failure to ask the shards.
type outage struct {
	at  time.Time
	err error
}

// observations holds the offset below which a partition's records have expired, and its log start
// offset, each with the time it was first seen. Only an answer requested after that time is sure
// to list every group that the offset affects.
type observations struct {
	expired, start observation
	unspared       observation     // what Spare was asked about, until the shards have answered
	counted        int64           // no queue has unfinished records below this offset
	heads          map[string]head // of the groups that hold retention back
	jobsChecked    time.Time       // see expireJobs
}

// noteStart takes the log start offset, and reports whether a queue may have records below it.
func (seen *observations) noteStart(start int64) bool {
	if start > seen.counted && seen.start.offset <= seen.counted {
		seen.start = observation{start, time.Now()}
	}
	return start > seen.counted
}

type observation struct {
	offset int64
	at     time.Time
}

// Retain is partition.Retain, except that retention by age spares the records that share groups
// still need. If other limits delete such records, the groups count them as lost.
func (m *Manager) Retain(ctx context.Context, topicID [16]byte, index int32, p *partition.Partition) error {
	at := Partition{topicID, index}
	keepAll, configErr := m.retainDeadLetters(ctx, topicID, p)
	err := p.RetainUnless(ctx, func(expired int64) int64 {
		if keepAll {
			return 0
		}
		return m.firstNeeded(ctx, at, p, expired)
	}, func() int64 { return m.firstUncounted(at, p) })
	if offsets, err := p.Offsets(-1); err == nil {
		if offsets.Start > 0 {
			m.countLosses(ctx, at, offsets.Start)
		}
		if end := p.JobsBelow(); end > offsets.Start {
			m.expireJobs(ctx, at, p, end)
		}
	}
	return errors.Join(err, configErr)
}

// lockRetention returns what is known of a partition, with its topic's mu held.
func (m *Manager) lockRetention(at Partition) (*retention, *observations) {
	value, ok := m.retentions.Load(at.Topic)
	if !ok {
		value, _ = m.retentions.LoadOrStore(at.Topic, &retention{partitions: map[int32]*observations{}})
	}
	r := value.(*retention)
	r.mu.Lock()
	if r.partitions[at.Index] == nil {
		r.partitions[at.Index] = new(observations)
	}
	return r, r.partitions[at.Index]
}

// firstNeeded returns the first offset that must be kept, or 0 if it cannot tell.
func (m *Manager) firstNeeded(ctx context.Context, at Partition, p *partition.Partition, expired int64) int64 {
	offsets, err := p.Offsets(-1)
	if err != nil {
		return 0
	}
	r, seen := m.lockRetention(at)
	defer r.mu.Unlock()
	if seen.expired.offset <= offsets.Start {
		seen.expired = observation{expired, time.Now()}
	}
	if !m.refresh(ctx, at.Topic, r, seen.expired.at) {
		if named, err := m.locate(at); err == nil && r.err != nil && ctx.Err() == nil {
			m.warn("keeping expired records, since queues may need them", "partition", named, "error", r.err)
		}
		return 0
	}
	return m.firstHeld(at, p, r, seen.expired.offset)
}

// Spare is partition.Config.Spare. The cluster's defaults remove neither a record that a share group
// has not finished, nor anything from a partition that receives dead letters.
func (m *Manager) Spare(ctx context.Context, topicID [16]byte, index int32, p *partition.Partition, end int64) int64 {
	if receivesDeadLetters(p) {
		return 0
	}
	at := Partition{topicID, index}
	r, seen := m.lockRetention(at)
	defer r.mu.Unlock()
	if seen.unspared.at.IsZero() {
		seen.unspared = observation{end, time.Now()}
	}
	if !m.refresh(ctx, topicID, r, seen.unspared.at) {
		return 0
	}
	end, seen.unspared = min(end, seen.unspared.offset), observation{}
	return m.firstHeld(at, p, r, end)
}

// firstHeld lowers limit to the first offset that any of r's holds needs. The caller holds r.mu.
func (m *Manager) firstHeld(at Partition, p *partition.Partition, r *retention, limit int64) int64 {
	first, seen, heads := limit, r.partitions[at.Index], map[string]head{}
	for _, h := range r.holds {
		group := string(h.Group)
		hold, started := h.Partitions[at.Index]
		if first = min(first, hold.Needed); !started {
			m.wakeQueue(group, at)
		} else if hold.Start < limit {
			heads[group] = m.skimIfStuck(group, at, p, hold.Start, limit, seen.heads[group])
		}
	}
	seen.heads = heads
	return first
}

// countLosses runs the queues whose start is below a partition's log start offset. Each then
// counts the records that it has lost, and moves its start up.
func (m *Manager) countLosses(ctx context.Context, at Partition, start int64) {
	r, seen := m.lockRetention(at)
	defer r.mu.Unlock()
	if !seen.noteStart(start) || !m.refresh(ctx, at.Topic, r, seen.start.at) {
		return
	}
	counted := seen.start.offset
	for _, h := range r.holds {
		if behind := h.Partitions[at.Index].Start; behind < start {
			m.wakeQueue(string(h.Group), at)
			counted = min(counted, behind)
		}
	}
	seen.counted = counted
}

// wakeQueue starts or wakes a queue, so that it checks its partition's offsets. A failure is left
// for the next round.
func (m *Manager) wakeQueue(group string, at Partition) {
	if q, err := m.attach(group, at, nil); err == nil {
		notify.Poke(q.wakeClock)
	}
}

// refresh asks the shards again if their last answer is too old. It reports whether r then has an
// answer that was requested at or after since. The caller holds r.mu.
func (m *Manager) refresh(ctx context.Context, topicID [16]byte, r *retention, since time.Time) bool {
	if !m.serving.Load() {
		return false
	}
	switch last := m.outage.Load(); {
	case time.Since(r.answered) <= holdsLifetime:
	case last != nil && time.Since(last.at) <= holdsLifetime:
		r.holds, r.err = nil, last.err
	default:
		r.asked = time.Now()
		r.holds, r.err = m.askHolds(ctx, topicID)
		if r.answered = time.Now(); r.err != nil && ctx.Err() == nil {
			m.outage.Store(&outage{r.answered, r.err})
		}
	}
	return r.err == nil && !r.asked.Before(since)
}

// holds asks each shard once, without retries, since waiting would delay retention by size.
func (m *Manager) holds(ctx context.Context, topicID [16]byte) ([]store.Holds, error) {
	var calls errgroup.Group
	var byShard [controller.QueuesPartitions][]store.Holds
	for index := range m.shards.Len() {
		calls.Go(func() (err error) {
			if byShard[index], err = holdsRPC.TryLeader(ctx, m.Host, m.raftOf(controller.QueuesTopic, index), holdsRequest{index, topicID}); err != nil {
				return fmt.Errorf("%s-%d did not answer: %w", controller.QueuesTopic, index, err)
			}
			return nil
		})
	}
	err := calls.Wait()
	return slices.Concat(byShard[:]...), err
}

type holdsRequest struct {
	Shard int32    `json:"shard"`
	Topic [16]byte `json:"topic"`
}

func (m *Manager) serveHolds(ctx context.Context, in holdsRequest) ([]store.Holds, error) {
	l, err := m.shards.Confirm(ctx, in.Shard)
	if err != nil {
		return nil, err
	}
	all := l.store.Holds(in.Topic)
	for _, h := range all {
		m.holders.Store(string(h.Group), nil)
	}
	return all, nil
}

// forgetDeletedTopics frees what Retain has kept about them, and the tallies that nobody uses.
func (m *Manager) forgetDeletedTopics() {
	m.tallies.forgetUnused()
	img := m.Controller.Image()
	for id := range m.retentions.Range {
		if _, exists := img.TopicByID(id.([16]byte)); !exists {
			m.retentions.Delete(id)
		}
	}
}
