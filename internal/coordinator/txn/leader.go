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

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// patience is how long a request waits for markers or for a producer id, before
// its client is told to retry.
const patience = 2 * time.Second

// tenure is one spell of leading a shard. Its states run ahead of the commits,
// so that requests share syncs, and are thrown away when the Lead ends.
type tenure struct {
	shard   *shard
	lead    *replication.LeaderSession
	ctx     context.Context // ends with the tenure
	cancel  context.CancelFunc
	chores  sync.WaitGroup
	retired sync.Map // by id, the recovery in which Retire has dealt with it

	// mu guards the rest. A request is checked and proposed under it, so the log
	// has the order of the checks. It is never held while waiting.
	mu       sync.Mutex
	entries  map[string]*entry
	idle     list.List // the ids that are Idle, longest first
	lastDrop *replication.Proposal
	dropped  int // ids, for the log
	dropLog  rate.Sometimes
	bytes    int
	last     *replication.Proposal
	proposed int64 // what shard.applied will be once all is applied
}

// entry is one transactional id.
type entry struct {
	view
	timer *time.Timer   // for State.Deadline; nil unless a transaction is ongoing
	idle  *list.Element // nil unless it is in tenure.idle
}

// view is an id as one request saw it. Nothing of it may reach a client before
// basis has committed.
type view struct {
	state.State
	basis    *replication.Proposal // nil if it was committed before the tenure
	proposed bool                  // basis is this request's own entry
	finished chan struct{}         // closed when Ending is done; nil without Ending
}

// A rule is a request's effect on the state of its id.
type rule func(state.State, state.Input) (*state.Change, error)

// newTenure carries on whatever the last leader left unfinished.
func newTenure(s *shard, lead *replication.LeaderSession, states map[string]state.State) *tenure {
	t := &tenure{shard: s, lead: lead, entries: make(map[string]*entry, len(states)), proposed: s.applied.Load()}
	t.dropLog.Interval = time.Minute
	t.ctx, t.cancel = context.WithCancel(s.coordinator.ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	byLastUse := func(a, b string) int { return cmp.Compare(states[a].Updated, states[b].Updated) }
	for _, id := range slices.SortedFunc(maps.Keys(states), byLastUse) {
		t.put(id, states[id].Inherited(), nil)
	}
	return t
}

// run returns when the tenure has ended, and its goroutines with it.
func (t *tenure) run() {
	select {
	case <-t.lead.Done():
	case <-t.ctx.Done():
	}
	t.mu.Lock()
	t.cancel()
	for _, e := range t.entries {
		e.stopTimer()
	}
	t.mu.Unlock()
	t.chores.Wait()
}

func (t *tenure) serving() bool { return t.ctx.Err() == nil && t.lead.Serving() }

// do applies a rule, and returns once its outcome is committed. A refusal waits
// too, since it may rest on a change that never commits. An outcome without an
// entry of its own takes a round trip instead: a successor may have moved on.
func (t *tenure) do(ctx context.Context, id string, r rule) (view, error) {
	for spareID := int64(-1); ; {
		v, err := t.step(id, r, spareID)
		switch {
		case errors.Is(err, state.ErrEnding):
			err = t.awaitMarkers(ctx, v)
		case errors.Is(err, state.ErrNeedsID):
			spareID, err = t.nextProducerID(ctx, id)
		case !committed(ctx, v.basis), !v.proposed && t.lead.Confirm(ctx) != nil:
			err = errNotCoordinator // every request is safe to send again
		default:
			return v, err
		}
		if err != nil {
			return view{}, err
		}
	}
}

// step applies a rule and proposes its change.
func (t *tenure) step(id string, r rule, spareID int64) (v view, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.serving() {
		return view{}, errNotCoordinator
	}
	if e := t.entries[id]; e != nil {
		v = e.view
	} else {
		v.basis = t.lastDrop // which may be why the id is unknown
	}
	change, err := r(v.State, state.Input{Now: time.Now(), SpareID: spareID})
	if change == nil {
		return v, err
	}
	if err := t.findRoom(id, v.State, change); err != nil {
		return view{}, err
	}
	change.Expect = change.Expect && t.bytes < t.shard.coordinator.maxShardBytes // idle ids must not take the room of busy ones
	if change.Unlogged {
		return t.put(id, v.With(change), v.basis), nil
	}
	basis, err := t.propose(id, change)
	if err != nil {
		return view{}, err
	}
	if change.Finish {
		return t.put(id, v.With(change), v.basis), nil // nobody need wait: if it is lost, the markers are only sent again
	}
	v = t.put(id, v.With(change), basis)
	v.proposed = true
	return v, nil
}

// propose needs mu.
func (t *tenure) propose(id string, change *state.Change) (*replication.Proposal, error) {
	data := state.Encode(state.Record{ID: id, Change: change})
	proposal, err := t.lead.Propose(log.Entry{Data: data, Time: -1})
	if err != nil {
		return nil, errNotCoordinator
	}
	t.last = proposal
	t.proposed += int64(len(data))
	return proposal, nil
}

// put sets an id's state, and starts what that calls for. It needs mu.
func (t *tenure) put(id string, s state.State, basis *replication.Proposal) view {
	e := t.entries[id]
	if e == nil {
		e = new(entry)
		t.entries[id] = e
	}
	t.bytes += s.Bytes(id) - e.Bytes(id)
	e.State, e.basis = s, basis
	switch ending := len(s.Ending) > 0; {
	case ending && e.finished == nil:
		e.finished = make(chan struct{})
		decided := e.view
		t.chores.Go(func() { t.finish(id, decided) })
	case !ending && e.finished != nil:
		close(e.finished)
		e.finished = nil
	}
	if e.idle != nil {
		t.idle.Remove(e.idle)
		e.idle = nil
	}
	e.stopTimer()
	switch {
	case s.Phase == state.Unknown:
		delete(t.entries, id)
	case s.Phase == state.Ongoing:
		e.timer = time.AfterFunc(time.Until(s.Deadline()), func() { t.deadlinePassed(id) })
	case s.Idle():
		e.idle = t.idle.PushBack(id)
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
func (t *tenure) awaitMarkers(ctx context.Context, v view) error {
	if v.finished == nil {
		return nil
	}
	select {
	case <-v.finished:
		return nil
	case <-time.After(patience):
		return state.ErrEnding
	case <-t.ctx.Done():
	case <-ctx.Done():
	}
	return errNotCoordinator
}

func (t *tenure) nextProducerID(ctx context.Context, transactionalID string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	id, err := t.shard.coordinator.cfg.NextProducerID(ctx, transactionalID)
	if id == 0 && err == nil { // which Init could not tell from a field left unset
		id, err = t.shard.coordinator.cfg.NextProducerID(ctx, transactionalID)
	}
	if err != nil {
		return -1, kafkaerr.New(kerr.CoordinatorLoadInProgress, "no producer id is to be had: %v", err)
	}
	return id, nil
}

func committed(ctx context.Context, p *replication.Proposal) bool {
	if p == nil {
		return true
	}
	_, err := p.Committed(ctx, 0)
	return err == nil
}
