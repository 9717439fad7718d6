package managed

import (
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
)

// A Viewer says which topics a member may know of. A pattern matches only those.
// A change in its answers is followed by a new version of the catalog.
type Viewer interface {
	Sees(topic string) bool
}

type seesAll struct{}

func (seesAll) Sees(string) bool { return true }

// watch takes the viewer that came with a heartbeat. It is not stored, so after a
// failover each member brings it anew.
func (g *Group) watch(m *member, viewer Viewer) {
	if viewer == nil && g.guarded { // others have viewers, or this member had one
		viewer = seesAll{}
	}
	if viewer != m.viewer && m.Pattern != "" || viewer != nil && !g.guarded {
		g.view = nil // the targets are worked out again, which as a rule changes nothing
	}
	m.viewer, g.guarded = viewer, g.guarded || viewer != nil
}

// visible narrows the matches of the member's pattern. One that is yet to be heard
// from keeps the topics that it has.
func (m *member) visible(matches []string, catalog Catalog) []string {
	return slices.DeleteFunc(slices.Clone(matches), func(name string) bool {
		if m.viewer != nil {
			return !m.viewer.Sees(name)
		}
		topic, _ := catalog.Topic(name)
		return !slices.ContainsFunc(m.Target, func(p assign.Partition) bool { return p.Topic == topic.ID })
	})
}
