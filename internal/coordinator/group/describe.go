package group

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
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
func (c *Coordinator) List() []Summary {
	groups, _ := c.list()
	return groups
}

// ListForClient is List as this broker's part of a list of all groups. It also gives
// an error if a shard is in no broker's part, so that the list cannot be whole.
func (c *Coordinator) ListForClient() ([]Summary, error) {
	elsewhere := make([]bool, len(c.shards))
	for _, s := range c.shards { // first, since this broker may win an election
		elsewhere[s.index] = c.cfg.LedElsewhere(s.index)
	}
	groups, unserved := c.list()
	for _, shard := range unserved {
		if !elsewhere[shard] {
			return groups, kafkaerr.New(kerr.CoordinatorLoadInProgress, "shard %d of the groups has no leader", shard)
		}
	}
	return groups, nil
}

func (c *Coordinator) list() (groups []Summary, unserved []int32) {
	for _, s := range c.shards {
		t, err := s.lock()
		if err != nil {
			unserved = append(unserved, s.index)
			continue
		}
		for id, g := range t.live {
			groups = append(groups, Summary{id, classicType, string(g.State()), g.ProtocolType()})
		}
		for id, g := range t.managed {
			groups = append(groups, Summary{id, string(g.Kind()), string(g.State()), string(g.Kind())})
		}
		for id, stored := range s.store.Generations() {
			if !t.isLive(id) {
				kind := string(t.kind(id))
				groups = append(groups, Summary{id, cmp.Or(kind, classicType), string(classic.Empty), cmp.Or(kind, stored.ProtocolType)})
			}
		}
		t.mu.Unlock()
	}
	slices.SortFunc(groups, func(a, b Summary) int { return cmp.Compare(a.Group, b.Group) })
	return groups, unserved
}

// Describe returns a group's state and members. One that does not exist, or is
// not a classic group, is Dead.
func (c *Coordinator) Describe(group string) (classic.State, classic.Generation, error) {
	t, err := c.lock(group)
	if err != nil {
		return "", classic.Generation{}, err
	}
	defer t.mu.Unlock()
	if g := t.live[group]; g != nil {
		return g.State(), g.Generation(), nil
	}
	if stored, exists := t.shard.store.Generation(group); exists && t.kind(group) == "" {
		return classic.Empty, stored, nil
	}
	return classic.Dead, classic.Generation{}, nil
}
