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

// setViewer takes the viewer that came with a heartbeat. It is not stored, so after a
// failover each member brings it anew.
func (g *Group) setViewer(m *member, viewer Viewer) {
	if viewer == nil && g.filtered { // others have viewers, or this member had one
		viewer = seesAll{}
	}
	if viewer != m.viewer && m.Pattern != "" || viewer != nil && !g.filtered {
		g.view = nil // the targets are worked out again, which as a rule changes nothing
	}
	m.viewer, g.filtered = viewer, g.filtered || viewer != nil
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
