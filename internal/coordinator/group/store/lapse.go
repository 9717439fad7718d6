package store

import "slices"

// Lapse removes offsets that have outlived the cluster's retention: those committed before Before
// whose client asked for no retention of its own. Like Expire it names no offsets, so it cannot
// undo a commit that reached the log just before it. It needs feature level 2.
type Lapse struct {
	Group  string
	Before int64 // Unix ms
	// Unsubscribed has the topics to look at in a group that has members. If it is empty, the group
	// must have been without members since before Before, and goes with its last offset.
	Unsubscribed []string
}

func (*Lapse) kind() kind { return kindLapse }

func (r *Lapse) fields(c *coder) {
	c.string(&r.Group)
	integer(c, &r.Before)
	list(c, &r.Unsubscribed, c.string)
}

func (r *Lapse) apply(s *state) {
	g, whole := s.groups[r.Group], len(r.Unsubscribed) == 0
	if g == nil || whole && (g.inUse() || g.savedAt >= r.Before) {
		return
	}
	for name, t := range g.topics {
		if !whole && !slices.Contains(r.Unsubscribed, name) {
			continue
		}
		for partition, o := range t.offsets {
			if g.lapsed(name, o, r.Before) {
				s.removeOffset(g, name, partition)
			}
		}
	}
	if whole && len(g.topics) == 0 {
		delete(s.groups, r.Group)
	}
}

// lapsed spares a partition in which an open transaction has an offset, since that may abort.
func (g *groupState) lapsed(topic string, o Offset, before int64) bool {
	return o.Time < before && (o.Retention == Forever || o.Retention == level1Retention) && g.staged[topic].offsets[o.Partition] == nil
}

// Lapsed returns, by group, the topics with offsets that a Lapse with that Before could remove.
func (s *Store) Lapsed(before int64) map[string][]string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	due := map[string][]string{}
	for id, g := range s.groups {
		if !g.hasMembers() && (g.inUse() || g.savedAt >= before) {
			continue
		}
		for name, t := range g.topics {
			for _, o := range t.offsets {
				if g.lapsed(name, o, before) {
					due[id] = append(due[id], name)
					break
				}
			}
		}
	}
	return due
}
