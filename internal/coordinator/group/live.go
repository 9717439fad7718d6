package group

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
)

// liveGroup is a classic group that the leader holds in memory, because it has members, pending
// member ids, or a write in flight. Other groups exist only in the store. The session's lock
// guards it.
type liveGroup struct {
	*classic.Group
	liveState
}

// liveState is what the leader keeps for a live group of any kind.
type liveState struct {
	id      string
	charged int // its part of leader.memberBytes
	timer   *time.Timer
	wake    time.Time // when timer fires
	// writing is closed once the latest write is applied, and is nil after that.
	writing chan struct{}
}

// open returns a classic group, loading it from the store if need be. The caller must flush it
// before unlocking.
func (l *leader) open(id string) *liveGroup {
	g := l.live[id]
	if g == nil {
		stored, _ := l.store.Generation(id)
		g = &liveGroup{classic.Restore(time.Now(), stored), liveState{id: id}}
		l.live[id] = g
	}
	return g
}

// flush carries out the actions that a group has produced: it proposes its writes, delivers its
// replies and resets its timer. It unloads a group that has become idle.
func (l *leader) flush(g *liveGroup) {
	actions := g.Drain()
	for _, reason := range actions.Rebalances {
		l.Logger.Info("group is rebalancing", "group", g.id, "reason", reason)
	}
	for _, save := range actions.Saves {
		record := &store.SaveGeneration{Group: g.id, Time: l.cfg.Now().UnixMilli(), Generation: save.Generation}
		l.write(g, record, save.Number)
	}
	for _, reply := range actions.Joins {
		l.joins[reply.Ticket] <- reply
		delete(l.joins, reply.Ticket)
	}
	for _, reply := range actions.Syncs {
		l.syncs[reply.Ticket] <- reply
		delete(l.syncs, reply.Ticket)
	}

	l.charge(&g.liveState, g.Bytes())
	if g.Idle() && g.writing == nil {
		g.setTimer(time.Time{}, nil)
		delete(l.live, g.id)
	} else if !g.Wake().Equal(g.wake) {
		g.setTimer(g.Wake(), func() { l.resume(g, g.Tick) })
	}
}

func (l *leader) charge(g *liveState, bytes int) {
	l.memberBytes += bytes - g.charged
	g.charged = bytes
}

// write is writeMembership for a classic group. save is the number of the
// classic.Save that it stores, or 0.
func (l *leader) write(g *liveGroup, record store.Record, save uint64) {
	l.writeMembership(&g.liveState, record, func(finish func()) {
		l.resume(g, func(now time.Time) {
			g.Saved(now, save)
			finish()
		})
	})
}

// writeMembership proposes a change to a group's stored membership. Once that commits it calls
// stored, which must call finish under the lock. If the proposal is refused, the group in memory
// is ahead of the log for good, so the session is aborted and waiting requests get
// NOT_COORDINATOR.
func (l *leader) writeMembership(g *liveState, record store.Record, stored func(finish func())) {
	done := make(chan struct{})
	g.writing = done
	l.noteUse(g.id)
	proposal, err := l.Propose(store.Encode(record))
	if err != nil {
		l.Abort()
		return
	}
	l.Go(func() {
		if shard.Committed(l.Context(), proposal) != nil {
			return
		}
		stored(func() {
			if g.writing == done {
				g.writing = nil
			}
		})
		close(done)
	})
}

// unlockAndAwait releases the lock, and waits until the group's writes so far have committed.
func (l *leader) unlockAndAwait(ctx context.Context, g *liveState) (err error) {
	writing := g.writing
	l.Unlock()
	if writing != nil {
		_, err = shard.Await(ctx, l.Session, writing)
	}
	return err
}

// resume passes a timer or commit event to a group, if the group is still loaded.
func (l *leader) resume(g *liveGroup, event func(now time.Time)) {
	l.Lock()
	defer l.Unlock()
	if !l.Ended() && l.live[g.id] == g {
		event(time.Now())
		l.flush(g)
	}
}

// setTimer replaces the group's timer. The zero time sets none.
func (g *liveState) setTimer(wake time.Time, fire func()) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.timer, g.wake = nil, wake
	if !wake.IsZero() {
		g.timer = time.AfterFunc(time.Until(wake), fire)
	}
}
