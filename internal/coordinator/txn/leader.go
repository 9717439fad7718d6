package txn

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// requestTimeout is how long a request waits for markers or for a producer id, before
// its client is told to retry.
const requestTimeout = 2 * time.Second

// leader is a shard leader's copy of the ids' states. It runs ahead of the commits,
// so that requests share syncs.
type leader struct {
	*shard.Session
	coordinator *Coordinator
	retired     sync.Map // by id, the recovery in which Retire has dealt with it

	// The session's lock guards the rest.
	entries  map[string]*entry
	prepared map[string]int64 // State.Started of the ids that are Prepared
	idle     list.List        // the ids that are Idle, longest first
	lastDrop *replication.Proposal
	dropped  int // how many ids were dropped, for the warning
	dropLog  rate.Sometimes
	bytes    int
	holds    holds
}

// entry is one transactional id.
type entry struct {
	view
	timer *time.Timer   // for State.Deadline; nil unless a transaction can time out
	idle  *list.Element // nil unless it is in leader.idle
	// sparedUntil puts off the timeout of a transaction whose commit waits for a hold.
	sparedUntil time.Time
}

// view is an id's state as one request saw it. The state may be ahead of the log, so none of it
// may reach a client until basis has committed.
type view struct {
	state.State
	basis    *replication.Proposal // the write that made the state; nil if before this session
	proposed bool                  // basis is this request's own entry
	finished chan struct{}         // closed once the markers are written; nil if none is due
}

// A rule is a request's effect on the state of its id.
type rule func(state.State, state.Input) (*state.Change, error)

// newLeader loads the stored ids, and resumes their timeouts and unwritten markers.
func (c *Coordinator) newLeader(session *shard.Session, stored *state.Store) *leader {
	states := stored.All()
	l := &leader{Session: session, coordinator: c, entries: make(map[string]*entry, len(states)), prepared: map[string]int64{}}
	l.dropLog.Interval = time.Minute
	byLastUse := func(a, b string) int { return cmp.Compare(states[a].Updated, states[b].Updated) }
	for _, id := range slices.SortedFunc(maps.Keys(states), byLastUse) {
		l.put(id, states[id].Inherited(), nil)
	}
	l.OnEnd(func() {
		for _, e := range l.entries {
			e.stopTimer()
		}
	})
	return l
}

// do applies a rule, and returns once its outcome is committed. A refusal waits too, since it may
// be based on a change that never commits. If the rule wrote no entry, do confirms leadership with
// a quorum instead, since a newer leader may have changed the id.
func (l *leader) do(ctx context.Context, id string, r rule) (view, error) {
	for spareID := int64(-1); ; {
		v, err := l.step(id, r, spareID)
		switch {
		case errors.Is(err, errHeld):
			err = l.awaitRelease(ctx)
		case errors.Is(err, state.ErrEnding):
			err = l.awaitMarkers(ctx, v)
		case errors.Is(err, state.ErrNeedsID):
			spareID, err = l.nextProducerID(ctx, id)
		case shard.Committed(ctx, v.basis) != nil, !v.proposed && l.Confirm(ctx) != nil:
			err = shard.ErrNotCoordinator
		default:
			return v, err
		}
		if err != nil {
			return view{}, err
		}
	}
}

// step applies a rule and proposes its change.
func (l *leader) step(id string, r rule, spareID int64) (v view, err error) {
	if err := l.LockServing(); err != nil {
		return view{}, err
	}
	defer l.Unlock()
	if e := l.entries[id]; e != nil {
		v = e.view
	} else {
		v.basis = l.lastDrop // the id may be unknown only because of an uncommitted drop
	}
	change, err := r(v.State, state.Input{Now: time.Now(), SpareID: spareID, MaxTimeout: l.coordinator.cfg.MaxTimeout()})
	if change == nil {
		return v, err
	}
	if err := l.checkHolds(id, change); err != nil {
		return view{}, err
	}
	if err := l.findRoom(id, v.State, change); err != nil {
		return view{}, err
	}
	change.Expect = change.Expect && l.bytes < l.coordinator.shardLimit // idle ids must not take the room of busy ones
	if change.Unlogged {
		return l.put(id, v.With(change), v.basis), nil
	}
	basis, err := l.Propose(state.Encode(state.Record{ID: id, Change: change}))
	if err != nil {
		return view{}, err
	}
	if change.Finish {
		return l.put(id, v.With(change), v.basis), nil // no need to wait: if it is lost, the markers are just sent again
	}
	if v.Prepared() && change.Forced != nil && change.Decide {
		l.Logger.Warn("ending a two-phase transaction without its producer", "id", id, "producer", v.Writer().ID, "epoch", v.Writer().Epoch, "commit", change.Commit)
	}
	v = l.put(id, v.With(change), basis)
	v.proposed = true
	return v, nil
}

// put sets an id's state. It starts the markers of a decided transaction and the timeout of an
// ongoing one, and keeps idle and prepared. The caller holds the lock.
func (l *leader) put(id string, s state.State, basis *replication.Proposal) view {
	e := l.entries[id]
	if e == nil {
		e = new(entry)
		l.entries[id] = e
	}
	l.bytes += s.Bytes(id) - e.Bytes(id)
	if s.Phase != state.Ongoing {
		e.sparedUntil = time.Time{}
	}
	e.State, e.basis = s, basis
	switch ending := len(s.Ending) > 0; {
	case ending && e.finished == nil:
		e.finished = make(chan struct{})
		decided := e.view
		l.Go(func() { l.finish(id, decided) })
	case !ending && e.finished != nil:
		close(e.finished)
		e.finished = nil
	}
	if e.idle != nil {
		l.idle.Remove(e.idle)
		e.idle = nil
	}
	e.stopTimer()
	delete(l.prepared, id)
	switch {
	case s.Phase == state.Unknown:
		delete(l.entries, id)
	case s.Prepared():
		l.prepared[id] = s.Started
	case s.Phase == state.Ongoing:
		e.timer = time.AfterFunc(time.Until(s.Deadline()), func() { l.deadlinePassed(id) })
	case s.Idle():
		e.idle = l.idle.PushBack(id)
	}
	return e.view
}

func (e *entry) stopTimer() {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}

// awaitMarkers returns once v's decided transaction has ended in every partition.
func (l *leader) awaitMarkers(ctx context.Context, v view) error {
	if v.finished == nil {
		return nil
	}
	select {
	case <-v.finished:
		return nil
	case <-time.After(requestTimeout):
		return state.ErrEnding
	case <-l.Context().Done():
	case <-ctx.Done():
	}
	return shard.ErrNotCoordinator
}

func (l *leader) nextProducerID(ctx context.Context, transactionalID string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	id, err := l.coordinator.cfg.NextProducerID(ctx, transactionalID)
	if id == 0 && err == nil { // Init could not tell producer 0 from a field left unset
		id, err = l.coordinator.cfg.NextProducerID(ctx, transactionalID)
	}
	if err != nil {
		return -1, kafkaerr.New(kerr.CoordinatorLoadInProgress, "cannot get a producer id: %v", err)
	}
	return id, nil
}
