package replication

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// groupTable holds the groups that are open on this broker.
type groupTable struct {
	ctx context.Context // no group is added after it ends

	mu       sync.RWMutex
	open     map[GroupID]*Group
	reserved map[GroupID]bool
}

func (t *groupTable) add(g *Group) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.ctx.Err() != nil:
		return fmt.Errorf("group %s: %w", g.cfg.Name, errHostClosed)
	case t.open[g.cfg.ID] != nil:
		return fmt.Errorf("group %s is already open", g.cfg.Name)
	case t.reserved[g.cfg.ID]:
		return fmt.Errorf("group %s is being deleted: %w", g.cfg.Name, ErrBusy)
	}
	t.open[g.cfg.ID] = g
	return nil
}

// reserve keeps a group from being opened until remove, so that its folder can be worked on.
// It is false if the group is open or reserved already.
func (t *groupTable) reserve(id GroupID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[id] != nil || t.reserved[id] {
		return false
	}
	t.reserved[id] = true
	return true
}

// remove undoes add or reserve.
func (t *groupTable) remove(id GroupID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, id)
	delete(t.reserved, id)
}

// get returns nil unless the group is open.
func (t *groupTable) get(id GroupID) *Group {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.open[id]
}

// replica returns nil unless this broker runs a replica of the group.
func (t *groupTable) replica(id GroupID) *replica {
	if g := t.get(id); g != nil {
		return g.replica.Load()
	}
	return nil
}

func (t *groupTable) list(into []*Group) []*Group {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(into, maps.Values(t.open))
}

// each runs do on several groups at a time, and returns the first error.
func (t *groupTable) each(do func(*Group) error) error {
	var all errgroup.Group
	all.SetLimit(64)
	for _, g := range t.list(nil) {
		all.Go(func() error { return do(g) })
	}
	return all.Wait()
}
