package zeromq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// spareTimeout is how long a taker outlasts a session that may have ended. It
// must not stay, since a partition that is assigned to it alone waits.
const spareTimeout = 5 * time.Second

var errBusy = errors.New("first acknowledge, release or reject the records of the last take")

// takers are the queue workers behind one connection. A session is the requests
// with one envelope, and has a taker to itself while it takes or holds records.
//
// Nothing tells us that a session has ended, and some peers number each request in
// its envelope. So a taker that holds nothing passes to any session that needs
// one, and a receipt is good in every session.
type takers struct {
	g *Gateway

	// extra has a token for each taker at the endpoint that is not its
	// connection's first.
	extra chan struct{}

	mu       sync.Mutex
	all      []*takerSlot
	sweeping bool
	sweeper  sync.WaitGroup
}

// A takerSlot is a taker's place in the connection. Its fields are guarded by takers.mu.
type takerSlot struct {
	source
	taker   *taker // nil until it has joined
	session string // the last to take
	taking  bool
	users   int        // the requests under way; a take is always alone
	turn    sync.Mutex // orders the acknowledgements
	used    time.Time
}

// free reports whether the slot may pass to another session. The caller holds takers.mu.
func (s *takerSlot) free() bool { return s.users == 0 && !s.taker.busy() }

// take returns records for a session. ctx must end with the connection.
func (ts *takers) take(ctx context.Context, session string, from source, wait time.Duration) (_ *taker, records []*kgo.Record, err error) {
	s, spare, err := ts.claim(ctx, session, from)
	closeTakers(spare)
	if err != nil {
		return nil, nil, err
	}
	t := s.taker
	if t == nil {
		t, err = newTaker(ctx, ts.g, from)
		wait = max(wait, minFirstTakeWait)
	}
	if err == nil {
		if records, err = t.take(ctx, wait); err != nil {
			t.close() // the next take starts afresh
		}
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if err != nil {
		ts.remove(s)
		return nil, nil, err
	}
	s.taker, s.taking, s.users, s.used = t, false, 0, time.Now()
	return t, records, nil
}

// claim finds the session a slot. It also removes the slots that are no longer
// needed, for the caller to close.
func (ts *takers) claim(ctx context.Context, session string, from source) (found *takerSlot, spare []*takerSlot, err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, s := range ts.all {
		switch {
		case !s.free():
			if s.session == session && s.users == 0 {
				return nil, nil, errBusy
			}
		case s.source == from && (found == nil || s.session == session):
			found = s
		}
	}
	crowded := found == nil && len(ts.extra) == cap(ts.extra)
	spare = ts.removeFree(func(s *takerSlot) bool { return s != found && (crowded || s.session == session) })
	if found == nil {
		if len(ts.all) > 0 && !tryPut(ts.extra) {
			return nil, spare, fmt.Errorf("the endpoint is at its limit of %d workers that share connections", cap(ts.extra))
		}
		found = &takerSlot{source: from}
		ts.all = append(ts.all, found)
	}
	found.session, found.taking, found.users = session, true, 1
	if routed(session) && !ts.sweeping {
		ts.sweeping = true
		ts.sweeper.Go(func() { ts.sweep(ctx) })
	}
	return found, spare, nil
}

// sweep closes the takers of sessions that may have ended.
func (ts *takers) sweep(ctx context.Context) {
	for notify.Sleep(ctx, spareTimeout/10, nil) {
		ts.mu.Lock()
		spare := ts.removeFree(func(s *takerSlot) bool { return routed(s.session) && time.Since(s.used) > spareTimeout })
		ts.mu.Unlock()
		closeTakers(spare)
	}
}

func (ts *takers) removeFree(unwanted func(*takerSlot) bool) (removed []*takerSlot) {
	for _, s := range slices.Clone(ts.all) {
		if unwanted(s) && s.free() {
			ts.remove(s)
			removed = append(removed, s)
		}
	}
	return removed
}

func (ts *takers) remove(s *takerSlot) {
	if ts.all = slices.DeleteFunc(ts.all, func(other *takerSlot) bool { return other == s }); len(ts.all) > 0 {
		<-ts.extra
	}
}

// acknowledge acknowledges records of one take.
func (ts *takers) acknowledge(ctx context.Context, ackType kgo.AckStatus, receipts []string) error {
	ts.mu.Lock()
	i := slices.IndexFunc(ts.all, func(s *takerSlot) bool { return !s.taking && s.taker.issued(receipts[0]) })
	if i < 0 {
		ts.mu.Unlock()
		return notHeld(receipts[0])
	}
	s, t := ts.all[i], ts.all[i].taker
	s.users++
	ts.mu.Unlock()
	defer func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		s.users, s.used = s.users-1, time.Now()
	}()
	s.turn.Lock()
	defer s.turn.Unlock()
	return t.acknowledge(ctx, ackType, receipts)
}

// close follows the connection's last request.
func (ts *takers) close() {
	ts.sweeper.Wait()
	all := slices.Clone(ts.all)
	for _, s := range all {
		ts.remove(s)
	}
	closeTakers(all)
}

func closeTakers(seats []*takerSlot) {
	var closing sync.WaitGroup
	for _, s := range seats {
		closing.Go(s.taker.close)
	}
	closing.Wait()
}

// tryPut takes a place in a channel that counts them, unless it is full.
func tryPut(places chan<- struct{}) bool {
	select {
	case places <- struct{}{}:
		return true
	default:
		return false
	}
}
