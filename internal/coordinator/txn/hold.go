package txn

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// A hold keeps a shard from deciding commits, so that a backup finds each transaction committed in
// all of its partitions or in none. It lives in one leader's memory. A new leader knows nothing of
// it, and says so at the release.

const (
	maxHolds = 8 // of one shard
	// commitGrace is how long a transaction whose commit has met a hold is spared from its timeout. It
	// covers the wait in the request, and the client's pause before the next.
	commitGrace = requestTimeout + 3*time.Second
)

// errHeld has the code that every client retries in EndTxn.
var errHeld = kafkaerr.New(kerr.ConcurrentTransactions, "commits wait a moment for a backup")

type hold struct {
	ticket uint64 // random, so that no later hold under the same token passes for this one
	lapse  *time.Timer
}

// holds is the part of a leader that its holds take. The session's lock guards it.
type holds struct {
	byToken  map[uint64]hold
	released chan struct{} // closed when the last hold ends; nil while there is none
}

// Hold makes a shard's commits wait until Release, or for the given time. It returns once every
// transaction that has committed has all its markers. If that fails, so does the hold.
func (c *Coordinator) Hold(ctx context.Context, index int32, token uint64, lasts time.Duration) (ticket uint64, err error) {
	l, err := c.shards.Lock(index)
	if err != nil {
		return 0, err
	}
	ticket, err = l.takeHold(token, lasts)
	var committing []view
	for _, e := range l.entries {
		if e.finished != nil && e.Commit {
			committing = append(committing, e.view)
		}
	}
	l.Unlock()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, v := range committing {
		if _, err := shard.Await(ctx, l.Session, v.finished); err != nil {
			if l.endHold(token, ticket); l.Ended() {
				return 0, err
			}
			return 0, kafkaerr.New(kerr.RequestTimedOut, "a committed transaction still lacks markers: one of its %d partitions, such as %s-%d, may have no leader",
				len(v.Ending), v.Ending[0].Topic, v.Ending[0].Index)
		}
	}
	return ticket, nil
}

// Release ends a hold. held says that it has lasted, and that no other leader has decided anything.
// The two-phase transactions that are open are then returned, by id.
func (c *Coordinator) Release(ctx context.Context, index int32, token, ticket uint64) (held bool, prepared map[string]state.State, err error) {
	l, err := c.shards.Lock(index)
	if err != nil {
		return false, nil, err
	}
	prepared = make(map[string]state.State, len(l.prepared))
	for id := range l.prepared {
		prepared[id] = l.entries[id].State
	}
	l.Unlock()
	if !l.endHold(token, ticket) || l.Confirm(ctx) != nil {
		return false, nil, nil
	}
	return true, prepared, nil
}

// takeHold returns the ticket of the token's hold, which it starts if need be. The caller holds the lock.
func (l *leader) takeHold(token uint64, lasts time.Duration) (ticket uint64, err error) {
	h := &l.holds
	if known, ok := h.byToken[token]; ok {
		return known.ticket, nil
	}
	if len(h.byToken) >= maxHolds {
		return 0, kafkaerr.New(kerr.RequestTimedOut, "%d backups are holding transactions, which is the limit", maxHolds)
	}
	if h.released == nil {
		h.byToken, h.released = map[uint64]hold{}, make(chan struct{})
	}
	ticket = rand.Uint64()
	h.byToken[token] = hold{ticket, time.AfterFunc(lasts, func() {
		if l.endHold(token, ticket) && !l.Ended() {
			l.Logger.Warn("a backup did not release its hold on transactions in time; commits go on", "held", lasts)
		}
	})}
	return ticket, nil
}

// endHold reports whether the hold was still in force.
func (l *leader) endHold(token, ticket uint64) bool {
	l.Lock()
	defer l.Unlock()
	h := &l.holds
	known, ok := h.byToken[token]
	if !ok || known.ticket != ticket {
		return false
	}
	known.lapse.Stop()
	if delete(h.byToken, token); len(h.byToken) == 0 {
		close(h.released)
		h.released = nil
	}
	return true
}

// checkHolds refuses a commit during a hold. The caller holds the lock.
func (l *leader) checkHolds(id string, c *state.Change) error {
	if l.holds.released == nil || !c.Decide || !c.Commit {
		return nil
	}
	l.entries[id].sparedUntil = time.Now().Add(commitGrace)
	return errHeld
}

// awaitRelease returns once the holds that are in force have ended.
func (l *leader) awaitRelease(ctx context.Context) error {
	l.Lock()
	released := l.holds.released
	l.Unlock()
	if released == nil {
		return nil
	}
	select {
	case <-released:
		return nil
	case <-time.After(requestTimeout):
		return errHeld
	case <-l.Context().Done():
	case <-ctx.Done():
	}
	return shard.ErrNotCoordinator
}
