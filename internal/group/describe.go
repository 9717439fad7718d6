package group

import (
	"cmp"
	"slices"

	"github.com/raftwood/raftwood/internal/group/classic"
)

// Summary is a group as a listing shows it.
type Summary struct {
	Group        string
	State        classic.State
	ProtocolType string
}

// List returns the groups that this broker coordinates, in order of id.
func (c *Coordinator) List() []Summary {
	var groups []Summary
	for _, s := range c.shards {
		t, err := s.lock()
		if err != nil {
			continue
		}
		for id, g := range t.live {
			groups = append(groups, Summary{id, g.State(), g.ProtocolType()})
		}
		for id, stored := range s.store.Generations() {
			if t.live[id] == nil {
				groups = append(groups, Summary{id, classic.Empty, stored.ProtocolType})
			}
		}
		t.mu.Unlock()
	}
	slices.SortFunc(groups, func(a, b Summary) int { return cmp.Compare(a.Group, b.Group) })
	return groups
}

// Describe returns a group's state and members. One that does not exist is Dead.
func (c *Coordinator) Describe(group string) (classic.State, classic.Generation, error) {
	t, err := c.lock(group)
	if err != nil {
		return "", classic.Generation{}, err
	}
	defer t.mu.Unlock()
	if g := t.live[group]; g != nil {
		return g.State(), g.Generation(), nil
	}
	if stored, exists := t.shard.store.Generation(group); exists {
		return classic.Empty, stored, nil
	}
	return classic.Dead, classic.Generation{}, nil
}
