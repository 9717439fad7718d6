package group

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// tenure is one spell of leading a shard. It holds everything that is not
// replicated, and is thrown away whole when the Lead ends or refuses a write
// of membership.
type tenure struct {
	shard    *shard
	lead     *replication.LeaderSession
	ctx      context.Context // ends with the tenure
	cancel   context.CancelFunc
	writes   sync.WaitGroup
	sweeping sync.Mutex // held through a sweep, and taken before mu
	// crowded asks for a sweep before the next is due.
	crowded chan struct{}

	// mu guards the rest. A request is checked and proposed under it, so the log
	// has the order of the checks: a fenced member's commit cannot land after
	// its successor's. It is never held while waiting for a commit.
	mu          sync.Mutex
	last        *replication.Proposal
	proposed    int64 // what shard.applied will be once last is applied
	live        map[string]*liveGroup
	managed     map[string]*managedGroup
	memberBytes int
	tickets     classic.Ticket
	joins       map[classic.Ticket]chan<- classic.JoinReply
	syncs       map[classic.Ticket]chan<- classic.SyncReply
	confirming  map[int64][]*confirming // by producer id
	// used is nil except while a sweep chooses groups to drop, when it gathers
	// those that are written to.
	used map[string]bool
}

// newTenure carries on every group that has members. None of the Lead's
// proposals may be in flight.
func newTenure(s *shard, lead *replication.LeaderSession) *tenure {
	t := &tenure{
		shard:      s,
		lead:       lead,
		crowded:    make(chan struct{}, 1),
		proposed:   s.applied.Load(),
		live:       map[string]*liveGroup{},
		managed:    map[string]*managedGroup{},
		joins:      map[classic.Ticket]chan<- classic.JoinReply{},
		syncs:      map[classic.Ticket]chan<- classic.SyncReply{},
		confirming: map[int64][]*confirming{},
	}
	t.ctx, t.cancel = context.WithCancel(s.coordinator.ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, generation := range s.store.Generations() {
		if kind := t.kind(id); kind != "" {
			t.settleManaged(t.openManaged(id, kind))
		} else if len(generation.Members) > 0 {
			t.settle(t.open(id))
		}
	}
	return t
}

// run sweeps the shard until the tenure ends.
func (t *tenure) run() {
	defer t.end()
	sweeps := time.NewTicker(sweepInterval)
	defer sweeps.Stop()
	t.sweep(time.Now())
	for crowded, rested := t.crowded, (<-chan time.Time)(nil); ; {
		select {
		case <-sweeps.C:
			t.sweep(time.Now())
		case <-crowded:
			t.sweep(time.Now())
			crowded, rested = nil, time.After(sweepPause)
		case <-rested:
			crowded = t.crowded
		case <-t.lead.Done():
			return
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *tenure) end() {
	t.cancel()
	t.mu.Lock()
	for _, g := range t.live {
		g.setTimer(time.Time{}, nil)
	}
	for _, g := range t.managed {
		g.setTimer(time.Time{}, nil)
	}
	t.mu.Unlock()
	t.writes.Wait()
}

// outlived waits for an ended tenure's proposals, and reports whether its Lead
// goes on.
func (t *tenure) outlived() bool {
	open := t.shard.coordinator.ctx
	if t.last != nil && committed(open, t.last) != nil {
		return false
	}
	select {
	case <-t.lead.Done():
		return false
	default:
		return open.Err() == nil
	}
}

// checkBacklog refuses a request that writes while the log is not keeping up.
// A client that hangs up stops waiting, so connections alone are no bound.
func (t *tenure) checkBacklog() error {
	if t.proposed-t.shard.applied.Load() > MaxShardBacklogBytes {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the coordinator has too many writes waiting to commit")
	}
	return nil
}

func (t *tenure) isLive(group string) bool { return t.live[group] != nil || t.managed[group] != nil }

// exists reports whether a group is live or stored.
func (t *tenure) exists(group string) bool {
	if t.isLive(group) {
		return true
	}
	_, stored := t.shard.store.Generation(group)
	return stored
}

// checkRoomFor refuses a new group once the stored or the live ones have
// reached the limit.
func (t *tenure) checkRoomFor(group string) error {
	if t.exists(group) {
		return nil
	}
	stored := t.shard.store.Len()
	if stored >= crowdedGroups {
		t.sweepSoon()
	}
	if max(stored, len(t.live)+len(t.managed)) < MaxShardGroups {
		return nil
	}
	return kafkaerr.New(kerr.PolicyViolation, "the group's shard holds %d groups, which is the limit", MaxShardGroups)
}

// propose queues an encoded record. The caller holds t.mu.
func (t *tenure) propose(data []byte) (*replication.Proposal, error) {
	if t.ctx.Err() != nil {
		return nil, errNotCoordinator
	}
	proposal, err := t.lead.Propose(log.Entry{Data: data, Time: -1})
	if err != nil {
		return nil, errNotCoordinator
	}
	t.last = proposal
	t.proposed += weight(data)
	return proposal, nil
}

// proposeOffsets is propose for a record whose size a client chose.
func (t *tenure) proposeOffsets(record store.Record) (*replication.Proposal, error) {
	if err := t.checkBacklog(); err != nil {
		return nil, err
	}
	data := store.Encode(record)
	if len(data) > MaxWriteBytes {
		return nil, kafkaerr.New(kerr.InvalidCommitOffsetSize, "the offsets take %d bytes; the limit is %d", len(data), MaxWriteBytes)
	}
	return t.propose(data)
}

// committed waits for a proposal. One whose fate is unknown also gives
// NOT_COORDINATOR, since every write here is safe to send again.
func committed(ctx context.Context, proposal *replication.Proposal) error {
	if _, err := proposal.Committed(ctx, 0); err != nil {
		return errNotCoordinator
	}
	return nil
}

// await returns what comes on ch, unless the request or the tenure ends first.
func await[T any](ctx context.Context, t *tenure, ch <-chan T) (value T, err error) {
	select {
	case value = <-ch:
		return value, nil
	case <-t.ctx.Done():
	case <-ctx.Done():
	}
	return value, errNotCoordinator
}
