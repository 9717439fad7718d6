package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/replication"
)

const (
	// inspections is how many partitions are asked about at once.
	inspections = 32
	// inspectTimeout outlasts an election, and leaves time for a call that follows.
	inspectTimeout = 2 * time.Second
	// tallyTime is how long one Describe lets partitions' leaders read backlogs.
	tallyTime = 250 * time.Millisecond
)

// Status is a group's progress in one partition.
type Status struct {
	Partition
	Start int64
	Epoch int32
	Lag   int64 // the offsets not finished, or -1 if the partition has no leader
	queuemsg.Counts
}

// Describe returns a group's status in every partition of the topics in which it has state. If
// only is not nil, other topics are left out. Like Seek and Forget, it must be called on the
// group's coordinator.
func (m *Manager) Describe(ctx context.Context, group string, only map[[16]byte]bool) ([]Status, error) {
	incarnation, err := m.Groups.ShareIncarnation(ctx, group, false)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	states, err := m.summarize(ctx, group, incarnation)
	if err != nil {
		return nil, err
	}
	states = slices.DeleteFunc(states, func(s store.Summary) bool {
		return m.deleted(s.Partition) || only != nil && !only[s.Partition.Topic]
	})
	states = append(states, m.implied(ctx, group, states)...)
	partitions := make([]store.Partition, len(states))
	for i, s := range states {
		partitions[i] = s.Partition
	}
	all := make([]Status, len(states))
	within := tallyTime / time.Duration(1+len(states)/inspections)
	for i, found := range m.inspectEach(ctx, partitions, func(i int) inspectRequest {
		return inspectRequest{Group: []byte(group), Tally: &tallyRequest{max(states[i].Start, states[i].Frontier), within}}
	}) {
		all[i] = statusOf(states[i], found)
	}
	return all, nil
}

func statusOf(s store.Summary, found *inspectReply) Status {
	status := Status{
		Partition: Partition{s.Partition.Topic, s.Partition.Index}, Start: s.Start, Epoch: s.Epoch, Lag: -1,
		Counts: queuemsg.Counts{Retrying: s.Retrying, Dead: s.Dead, Owed: s.Owed, Lost: s.Lost, Duplicates: s.Duplicates, Dropped: s.Dropped},
	}
	if found != nil && s.Start >= 0 {
		status.Start, status.InFlight = max(s.Start, found.Start), found.Locked
		status.Lag = max(0, min(found.End-s.Start-s.Done, found.End-found.Start))
		if t := found.Tally; t != nil {
			frontier := max(s.Start, s.Frontier)
			open := max(0, min(frontier-s.Start-s.Done, frontier-found.Start))
			status.Lag, status.Unread = open+t.Matches+t.Unread, t.Unread
		}
		status.Redriven = found.Redriven.since(s)
		status.Held = max(0, found.Expired-max(s.Start-s.LettersBack, found.Start))
	}
	return status
}

type inspectRequest struct {
	Group     []byte        `json:"group"`
	Partition Partition     `json:"partition"`
	Start     bool          `json:"start,omitempty"`  // run the queue, if it is not running
	Origin    *startPolicy  `json:"origin,omitempty"` // asks for the offset that this policy chooses
	Tally     *tallyRequest `json:"tally,omitempty"`
}

// tallyRequest asks how many records match the group's bindings from an offset on.
type tallyRequest struct {
	From   int64
	Within time.Duration
}

type tallyReply struct{ Matches, Unread int64 }

type inspectReply struct {
	Start, End      int64 // the log start offset and the high watermark
	Locked, Expired int64
	Origin          *int64      `json:",omitempty"`
	Tally           *tallyReply `json:",omitempty"` // nil if the group takes every record
	Redriven        redriven    `json:",omitzero"`
	PrivateTail     int64       `json:",omitempty"` // the offsets just before End that consumers are not shown
}

// inspectAll asks the leader of each partition. The reply is nil where none answers.
func (m *Manager) inspectAll(ctx context.Context, group string, partitions []store.Partition, o *startPolicy) []*inspectReply {
	return m.inspectEach(ctx, partitions, func(int) inspectRequest { return inspectRequest{Group: []byte(group), Origin: o} })
}

func (m *Manager) inspectEach(ctx context.Context, partitions []store.Partition, request func(i int) inspectRequest) []*inspectReply {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	all := make([]*inspectReply, len(partitions))
	var calls errgroup.Group
	calls.SetLimit(inspections)
	// Partitions that wait for an election come last, so that they hold up no other.
	var waiting []func() error
	for i, p := range partitions {
		ask := func() error {
			if found, err := m.inspect(ctx, p, request(i)); err == nil {
				all[i] = &found
			}
			return nil
		}
		if _, led := m.Host.Leader(replication.GroupID(p.Raft)); led {
			calls.Go(ask)
		} else {
			waiting = append(waiting, ask)
		}
	}
	for _, ask := range waiting {
		calls.Go(ask)
	}
	_ = calls.Wait() // none fails
	return all
}

func (m *Manager) inspect(ctx context.Context, p store.Partition, in inspectRequest) (inspectReply, error) {
	in.Partition = Partition{p.Topic, p.Index}
	return inspectRPC.CallLeader(ctx, m.Host, replication.GroupID(p.Raft), in)
}

func (m *Manager) serveInspect(ctx context.Context, in inspectRequest) (found inspectReply, err error) {
	at, replica, offsets, err := m.localLeader(in.Partition)
	if err == nil && in.Start {
		_, err = m.attach(string(in.Group), in.Partition, nil)
	}
	if err == nil && in.Origin != nil && in.Origin.Bindings != "" && in.Origin.Bindings != m.settings(string(in.Group)).Bindings {
		err = kafkaerr.New(kerr.NotLeaderForPartition, "this broker does not have the queue's latest bindings")
	}
	if err == nil && in.Origin != nil {
		found.Origin = new(int64)
		*found.Origin, err = in.Origin.in(replica, offsets.Epoch)
	}
	if err == nil {
		found.Expired, err = replica.Expired()
	}
	if err == nil {
		offsets, err = found.addRedrives(string(in.Group), at, replica, offsets)
	}
	if err == nil && in.Tally != nil {
		found.Tally = m.tally(ctx, string(in.Group), at, replica, offsets, *in.Tally)
	}
	found.Start, found.End = offsets.Start, offsets.HighWatermark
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
