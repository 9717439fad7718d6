package group

import (
	"cmp"
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
)

const classicType = "classic"

// Summary is a group as a listing shows it.
type Summary struct {
	Group        string
	Type         string // classic, consumer or share
	State        string
	ProtocolType string
}

// List returns the groups that this broker coordinates, in order of id.
func (c *Coordinator) List() (groups []Summary) {
	for index := range c.shards.Len() {
		_ = c.list(index, &groups) // another broker may lead it
	}
	return sorted(groups)
}

// ListForClient is List as this broker's part of a list of all groups. It also gives
// an error if a shard has no leader, since the merged list is then incomplete.
func (c *Coordinator) ListForClient() (groups []Summary, err error) {
	err = c.shards.Gather(func(index int32) error { return c.list(index, &groups) })
	return sorted(groups), err
}

func sorted(groups []Summary) []Summary {
	slices.SortFunc(groups, func(a, b Summary) int { return cmp.Compare(a.Group, b.Group) })
	return groups
}

// list appends the groups of a shard that this broker leads.
func (c *Coordinator) list(index int32, groups *[]Summary) error {
	l, err := c.shards.Lock(index)
	if err != nil {
		return err
	}
	defer l.Unlock()
	for id, g := range l.live {
		*groups = append(*groups, Summary{id, classicType, string(g.State()), g.ProtocolType()})
	}
	for id, g := range l.managed {
		*groups = append(*groups, Summary{id, string(g.Kind()), string(g.State()), string(g.Kind())})
	}
	for id, stored := range l.store.Generations() {
		if !l.isLive(id) {
			kind := string(l.kind(id))
			*groups = append(*groups, Summary{id, cmp.Or(kind, classicType), string(classic.Empty), cmp.Or(kind, stored.ProtocolType)})
		}
	}
	return nil
}

// Describe returns a group's state and members. One that does not exist, or is
// not a classic group, is Dead.
func (c *Coordinator) Describe(group string) (classic.State, classic.Generation, error) {
	l, err := c.lock(group)
	if err != nil {
		return "", classic.Generation{}, err
	}
	defer l.Unlock()
	if g := l.live[group]; g != nil {
		return g.State(), g.Generation(), nil
	}
	if stored, exists := l.store.Generation(group); exists && l.kind(group) == "" {
		return classic.Empty, stored, nil
	}
	return classic.Dead, classic.Generation{}, nil
}
