package managed

import (
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
)

// A Viewer says which topics a member is authorized to describe. A pattern matches only those.
// Whenever its answers change, the catalog gets a new version.
type Viewer interface {
	Sees(topic string) bool
}

type seesAll struct{}

func (seesAll) Sees(string) bool { return true }

// setViewer records the viewer that came with a heartbeat. Viewers are not stored, so after a
// failover each member has none until its next heartbeat.
func (g *Group) setViewer(m *member, viewer Viewer) {
	if viewer == nil && g.filtered { // others have viewers, or this member had one
		viewer = seesAll{}
	}
	if viewer != m.viewer && m.Pattern != "" || viewer != nil && !g.filtered {
		g.view = nil // recompute the targets, which usually changes nothing
	}
	m.viewer, g.filtered = viewer, g.filtered || viewer != nil
}

// visible filters the matches of the member's pattern by its viewer. A member that has no viewer
// yet keeps the topics in its target.
func (m *member) visible(matches []string, catalog Catalog) []string {
	return slices.DeleteFunc(slices.Clone(matches), func(name string) bool {
		if m.viewer != nil {
			return !m.viewer.Sees(name)
		}
		topic, _ := catalog.Topic(name)
		return !slices.ContainsFunc(m.Target, func(p assign.Partition) bool { return p.Topic == topic.ID })
	})
}
