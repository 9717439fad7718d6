package hosttest

import (
	"context"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/replication"
)

// Join starts a host with a new id, which joins through another. It starts with
// the same configuration ever after.
func (c *Cluster) Join(id, via int32) *replication.Host {
	c.t.Helper()
	c.mu.Lock()
	c.ids, c.joinedVia[id] = append(c.ids, id), via
	c.mu.Unlock()
	return c.Restart(id)
}

// Remove takes a host off the list of members, as a controller would. Only the
// other hosts that are running are told.
func (c *Cluster) Remove(id int32) {
	c.t.Helper()
	err := c.changeMembers(func(m *replication.Members) {
		delete(m.Addrs, id)
		m.Removed = append(m.Removed, id)
	})
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) admit(_ context.Context, a replication.JoinRequest) error {
	return c.changeMembers(func(m *replication.Members) { m.Addrs[a.ID] = a.Addr })
}

func (c *Cluster) changeMembers(change func(*replication.Members)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members.Version++
	change(&c.members)
	for _, id := range slices.Sorted(maps.Keys(c.members.Addrs)) {
		if host := c.hosts[id]; host != nil {
			if err := host.SetMembers(c.members); err != nil {
				return err
			}
		}
	}
	return nil
}
