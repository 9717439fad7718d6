package managed

import (
	"slices"

	"github.com/raftwood/raftwood/internal/group/assign"
)

// A Viewer says which topics a member may know of. A pattern matches only those.
// Its answers change only together with the catalog's version.
type Viewer interface {
	Sees(topic string) bool
}

// watch takes the viewer that came with a heartbeat. It is not stored, so after a
// failover each member brings it anew.
func (g *Group) watch(m *member, viewer Viewer) {
	if viewer != m.viewer && m.Pattern != "" {
		g.view = nil // the targets are worked out again, which as a rule changes nothing
	}
	m.viewer, g.guarded = viewer, g.guarded || viewer != nil
}

// visible narrows the matches of a member's pattern, given as places in v.topics.
// One that is yet to be heard from keeps the topics that it has.
func (v *view) visible(m *member, matches []int) []int {
	return slices.DeleteFunc(slices.Clone(matches), func(i int) bool {
		if m.viewer != nil {
			return !m.viewer.Sees(v.topics[i].Name)
		}
		return !slices.ContainsFunc(m.Target, func(p assign.Partition) bool { return p.Topic == v.topics[i].ID })
	})
}
