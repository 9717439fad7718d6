package group

import (
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
)

// managedGroup is liveGroup for a group whose partitions the coordinator
// assigns. No id is live as both at once.
type managedGroup struct {
	*managed.Group
	upkeep
}

// kind returns "" for a classic group, and for one that does not exist.
func (t *tenure) kind(id string) managed.Kind {
	if g := t.managed[id]; g != nil {
		return g.Kind()
	}
	if t.live[id] != nil {
		return ""
	}
	kind, _ := t.shard.store.Kind(id)
	return kind
}

// openManaged is open for a group that is of the given kind, or is to become so.
func (t *tenure) openManaged(id string, kind managed.Kind) *managedGroup {
	g := t.managed[id]
	if g == nil {
		stored := t.shard.store.Roster(id)
		stored.Kind = kind
		g = &managedGroup{managed.Restore(time.Now(), stored), upkeep{id: id}}
		t.managed[id] = g
	}
	return g
}

func (t *tenure) settleManaged(g *managedGroup) {
	if change, changed := g.Drain(); changed {
		t.saveChange(g, change)
	}
	if g.Len() == 0 && g.writing == nil {
		t.charge(&g.upkeep, 0)
		g.setTimer(time.Time{}, nil)
		delete(t.managed, g.id)
		return
	}
	t.charge(&g.upkeep, g.Bytes())
	if !g.Wake().Equal(g.wake) {
		g.setTimer(g.Wake(), func() {
			t.resumeManaged(g, func(now time.Time) {
				if expelled := g.Tick(now); len(expelled) > 0 {
					t.shard.logger.Info("members timed out", "group", g.id, "count", len(expelled), "first", expelled[0])
				}
			})
		})
	}
}

func (t *tenure) saveChange(g *managedGroup, change managed.Change) {
	record := &store.SaveChange{
		Group: g.id, Time: time.Now().UnixMilli(), MetadataVersion: t.shard.coordinator.cfg.MetadataVersion(), Change: change,
	}
	t.writeMembership(&g.upkeep, record, func(finish func()) {
		t.resumeManaged(g, func(time.Time) { finish() })
	})
}

func (t *tenure) resumeManaged(g *managedGroup, event func(now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil && t.managed[g.id] == g {
		event(time.Now())
		t.settleManaged(g)
	}
}
