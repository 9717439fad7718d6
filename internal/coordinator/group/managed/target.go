package managed

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
)

// Catalog is the cluster's topics at one moment.
type Catalog interface {
	// Version rises with every change.
	Version() uint64
	Topic(name string) (assign.Topic, bool)
	TopicName(id [16]byte) (string, bool)
	// Names lists the topics that a pattern may match.
	Names() []string
}

const defaultAssignor = "uniform"

var consumerAssignors = map[string]assign.Assignor{defaultAssignor: assign.Uniform, "range": assign.Range}

// Assignor returns the assignor that most members ask for. A tie goes to the default.
func (g *Group) Assignor() string {
	if g.kind == Share {
		return "simple"
	}
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.Assignor]++
	}
	chosen := defaultAssignor
	for _, name := range slices.Sorted(maps.Keys(consumerAssignors)) {
		if votes[name] > votes[chosen] {
			chosen = name
		}
	}
	return chosen
}

// view is the topics that a group subscribes to, in one version of the catalog.
type view struct {
	version uint64
	topics  []assign.Topic      // in order of name
	matches map[string][]string // by pattern, sorted
	// visible holds, in a filtered group, the matches that each member is authorized to see.
	visible map[*member][]string
}

// buildView resolves the group's subscriptions. It reuses pattern matches from the same catalog
// version.
func (g *Group) buildView(catalog Catalog) *view {
	v := &view{version: catalog.Version(), matches: map[string][]string{}, visible: map[*member][]string{}}
	names := map[string]bool{}
	include := func(more []string) {
		for _, name := range more {
			names[name] = true
		}
	}
	for pattern := range g.patterns {
		var known bool
		if g.view != nil && g.view.version == v.version {
			v.matches[pattern], known = g.view.matches[pattern]
		}
		if !known {
			v.matches[pattern] = match(pattern, catalog.Names())
		}
		if !g.filtered {
			include(v.matches[pattern])
		}
	}
	for _, m := range g.members {
		include(m.Topics)
		if g.filtered && m.Pattern != "" { // an assignor needs a subscriber for every topic
			v.visible[m] = m.visible(v.matches[m.Pattern], catalog)
			include(v.visible[m])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if topic, exists := catalog.Topic(name); exists {
			v.topics = append(v.topics, topic)
		}
	}
	return v
}

// match returns, sorted, the names that a pattern matches from end to end.
func match(pattern string, names []string) (matched []string) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil // Request.Check refuses invalid patterns
	}
	re.Longest()
	for _, name := range names {
		if re.FindString(name) == name {
			matched = append(matched, name)
		}
	}
	slices.Sort(matched)
	return matched
}

// indexes returns the places in v.topics of those of the names that exist.
func (v *view) indexes(names []string) (found []int) {
	for _, name := range names {
		if i, exists := slices.BinarySearchFunc(v.topics, name, func(t assign.Topic, name string) int { return cmp.Compare(t.Name, name) }); exists {
			found = append(found, i)
		}
	}
	return found
}

// Subscribed returns the names of the topics that any member subscribes to.
func (g *Group) Subscribed(catalog Catalog) map[string]bool {
	names := map[string]bool{}
	for _, topic := range g.buildView(catalog).topics {
		names[topic.Name] = true
	}
	return names
}

// updateTargets runs the assignor and starts a new group epoch if members, subscriptions or topics
// have changed. A restored group cannot tell, so it runs the assignor once, which usually changes
// nothing.
func (g *Group) updateTargets(now time.Time, catalog Catalog) {
	old := g.view
	if now.Before(g.nextAssignment) || !g.stale && old != nil && old.version == catalog.Version() {
		return
	}
	g.view = g.buildView(catalog)
	g.nextAssignment = now.Add(g.view.assignmentDelay(len(g.members)))
	rightsMatter := g.filtered && len(g.patterns) > 0
	if !g.stale && old != nil && slices.Equal(old.topics, g.view.topics) && !rightsMatter {
		return
	}
	// Static members keep their place in a range, whatever ids they come back with.
	members := slices.SortedFunc(maps.Values(g.members), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
	})
	assignor := assign.Share
	if g.kind == Consumer {
		assignor = consumerAssignors[g.Assignor()]
	} else if g.pooled {
		assignor = assign.Pool
	}
	changed := g.stale
	for i, target := range assignor(g.view.topics, g.view.subscriptions(members)) {
		if m := members[i]; !slices.Equal(target, m.Target) {
			changed = true
			g.update(m, func() { m.Target = target })
			if m.Away {
				g.release(m, m.unwanted)
			}
		}
	}
	if changed {
		g.epoch++
	}
	g.stale = false
}

// assignmentDelay returns the pause before the next run of the assignor. It is several times the
// estimated cost of a run, or 0 for a small group.
func (v *view) assignmentDelay(members int) time.Duration {
	steps := members * (1 + len(v.topics))
	for _, topic := range v.topics {
		steps += int(topic.Partitions)
	}
	if steps < 2000 {
		return 0
	}
	return min(time.Duration(steps)*10*time.Microsecond, maxAssignmentDelay)
}

func (v *view) subscriptions(members []*member) []assign.Member {
	byPattern := map[string][]int{}
	for pattern, names := range v.matches {
		byPattern[pattern] = v.indexes(names)
	}
	subscriptions := make([]assign.Member, len(members))
	for i, m := range members {
		topics := byPattern[m.Pattern]
		if names, narrowed := v.visible[m]; narrowed {
			topics = v.indexes(names)
		}
		if len(m.Topics) > 0 {
			topics = append(v.indexes(m.Topics), topics...)
			slices.Sort(topics)
			topics = slices.Compact(topics)
		}
		subscriptions[i] = assign.Member{Topics: topics, Current: m.Target}
	}
	return subscriptions
}
