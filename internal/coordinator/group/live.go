package group

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
)

// liveGroup is a group whose membership is ahead of the store: it has members,
// pending ids, or a write in flight. Any other group exists in the store alone.
// All use of it is under its tenure's lock.
type liveGroup struct {
	*classic.Group
	upkeep
}

// upkeep is what a tenure keeps for a live group of any kind.
type upkeep struct {
	id      string
	charged int // its part of tenure.memberBytes
	timer   *time.Timer
	wake    time.Time // when timer fires
	// writing is closed once the latest write is applied, and is nil after that.
	writing chan struct{}
}

// open returns a group's membership. The caller must settle it before unlocking.
func (t *tenure) open(id string) *liveGroup {
	g := t.live[id]
	if g == nil {
		stored, _ := t.shard.store.Generation(id)
		g = &liveGroup{classic.Restore(time.Now(), stored), upkeep{id: id}}
		t.live[id] = g
	}
	return g
}

// settle carries out what a group's last event called for.
func (t *tenure) settle(g *liveGroup) {
	actions := g.Drain()
	for _, reason := range actions.Rebalances {
		t.shard.logger.Info("group is rebalancing", "group", g.id, "reason", reason)
	}
	for _, save := range actions.Saves {
		record := &store.SaveGeneration{Group: g.id, Time: time.Now().UnixMilli(), Generation: save.Generation}
		t.write(g, record, save.Number)
	}
	for _, reply := range actions.Joins {
		t.joins[reply.Ticket] <- reply
		delete(t.joins, reply.Ticket)
	}
	for _, reply := range actions.Syncs {
		t.syncs[reply.Ticket] <- reply
		delete(t.syncs, reply.Ticket)
	}

	t.charge(&g.upkeep, g.Bytes())
	if g.Idle() && g.writing == nil {
		g.setTimer(time.Time{}, nil)
		delete(t.live, g.id)
	} else if !g.Wake().Equal(g.wake) {
		g.setTimer(g.Wake(), func() { t.resume(g, g.Tick) })
	}
}

func (t *tenure) charge(g *upkeep, bytes int) {
	t.memberBytes += bytes - g.charged
	g.charged = bytes
}

// write is writeMembership for a classic group. save is the number of the
// classic.Save that it stores, or 0.
func (t *tenure) write(g *liveGroup, record store.Record, save uint64) {
	t.writeMembership(&g.upkeep, record, func(finish func()) {
		t.resume(g, func(now time.Time) {
			g.Saved(now, save)
			finish()
		})
	})
}

// writeMembership proposes a change to a group's stored membership. Once that
// commits it calls stored, which must call finish under the lock. If it fails
// the tenure ends, and with it everything that waits.
func (t *tenure) writeMembership(g *upkeep, record store.Record, stored func(finish func())) {
	done := make(chan struct{})
	g.writing = done
	t.noteUse(g.id)
	proposal, err := t.propose(store.Encode(record))
	if err != nil {
		t.cancel()
		return
	}
	t.writes.Go(func() {
		if committed(t.ctx, proposal) != nil {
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

// unlockAndAwait waits, without the lock, for a group's writes so far.
func (t *tenure) unlockAndAwait(ctx context.Context, g *upkeep) (err error) {
	writing := g.writing
	t.mu.Unlock()
	if writing != nil {
		_, err = await(ctx, t, writing)
	}
	return err
}

// resume gives a group an event that no request brought, if it is still live.
func (t *tenure) resume(g *liveGroup, event func(now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil && t.live[g.id] == g {
		event(time.Now())
		t.settle(g)
	}
}

// setTimer replaces the group's timer. The zero time sets none.
func (g *upkeep) setTimer(wake time.Time, fire func()) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.timer, g.wake = nil, wake
	if !wake.IsZero() {
		g.timer = time.AfterFunc(time.Until(wake), fire)
	}
}
