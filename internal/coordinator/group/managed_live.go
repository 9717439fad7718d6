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
	liveState
}

// kind returns "" for a classic group, and for one that does not exist.
func (l *leader) kind(id string) managed.Kind {
	if g := l.managed[id]; g != nil {
		return g.Kind()
	}
	if l.live[id] != nil {
		return ""
	}
	kind, _ := l.store.Kind(id)
	return kind
}

// openManaged is open for a group that has the given kind, or is about to get it.
func (l *leader) openManaged(id string, kind managed.Kind) *managedGroup {
	g := l.managed[id]
	if g == nil {
		stored := l.store.Membership(id)
		stored.Kind = kind
		g = &managedGroup{managed.Restore(time.Now(), stored), liveState{id: id}}
		l.managed[id] = g
	}
	return g
}

func (l *leader) flushManaged(g *managedGroup) {
	if change, changed := g.Drain(); changed {
		l.saveChange(g, change)
	}
	if g.Len() == 0 && g.writing == nil {
		l.charge(&g.liveState, 0)
		g.setTimer(time.Time{}, nil)
		delete(l.managed, g.id)
		return
	}
	l.charge(&g.liveState, g.Bytes())
	if !g.Wake().Equal(g.wake) {
		g.setTimer(g.Wake(), func() {
			l.resumeManaged(g, func(now time.Time) {
				if expelled := g.Tick(now); len(expelled) > 0 {
					l.Logger.Info("members timed out", "group", g.id, "count", len(expelled), "first", expelled[0])
				}
			})
		})
	}
}

func (l *leader) saveChange(g *managedGroup, change managed.Change) {
	record := &store.SaveChange{
		Group: g.id, Time: l.cfg.Now().UnixMilli(), MetadataVersion: l.cfg.MetadataVersion(), Change: change,
	}
	l.writeMembership(&g.liveState, record, func(finish func()) {
		l.resumeManaged(g, func(time.Time) { finish() })
	})
}

func (l *leader) resumeManaged(g *managedGroup, event func(now time.Time)) {
	l.Lock()
	defer l.Unlock()
	if !l.Ended() && l.managed[g.id] == g {
		event(time.Now())
		l.flushManaged(g)
	}
}
