// Package managed is the membership logic of the groups whose partitions the
// coordinator assigns: consumer groups of KIP-848 and share groups of KIP-932.
// It does no I/O and reads no clock. Requests, the time and the cluster's topics
// go in; replies and a [Change] to store come out.
//
// An assignor gives each member a target assignment. Each member then reconciles
// with its own, a heartbeat at a time, and never waits for a member whose partitions it
// does not need.
package managed

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
)

// Kind is a type of group, under Kafka's name for it.
type Kind string

const (
	Consumer Kind = "consumer" // a partition has one owner at a time
	Share    Kind = "share"    // members may read the same partition
)

// State is how far a group is from its targets, under Kafka's name for it.
type State string

const (
	Empty       State = "Empty"
	Assigning   State = "Assigning"   // a heartbeat will soon set new targets
	Reconciling State = "Reconciling" // a member has not reached its target
	Stable      State = "Stable"
)

// Change is an update to a group's stored state. One that lists every member is the whole state.
type Change struct {
	Kind    Kind
	Epoch   int32
	Members []Member // new or changed, in order of id
	Removed []string
}

// Group is one group's membership. It is not safe for concurrent use. After any call, the owner
// must store the change from [Group.Drain], and call Tick at [Group.Wake]. It must send no reply
// until every Change so far is committed.
type Group struct {
	kind      Kind
	epoch     int32
	members   map[string]*member
	instances map[string]*member
	owned     map[assign.Partition]bool // empty in a share group
	patterns  map[string]int            // how many members subscribe with each pattern
	filtered  bool                      // some member has had a Viewer
	pooled    bool                      // as in the last Request
	bytes     int
	wake      time.Time

	// stale says that members or subscriptions changed after the targets were set.
	stale bool
	view  *view // what the targets were set from; nil after Restore
	// nextAssignment is the earliest time at which the assignor runs again. In a large group that
	// lets a burst of joins share one run.
	nextAssignment time.Time

	unsaved    map[string]bool // ids of members
	savedEpoch int32
}

// Restore returns a group that resumes from its whole stored state, with fresh timeouts for every
// member.
func Restore(now time.Time, stored Change) *Group {
	g := &Group{
		kind: stored.Kind, epoch: stored.Epoch, savedEpoch: stored.Epoch,
		members: map[string]*member{}, instances: map[string]*member{}, owned: map[assign.Partition]bool{},
		patterns: map[string]int{}, unsaved: map[string]bool{},
	}
	for _, details := range stored.Members {
		m := g.add(details)
		g.renew(now, m)
		if m.revoking() {
			m.revokeBy = g.startRebalanceTimeout(now, m)
		}
	}
	clear(g.unsaved)
	return g
}

// Drain returns what has changed since the last call, if anything has.
func (g *Group) Drain() (change Change, changed bool) {
	if len(g.unsaved) == 0 && g.epoch == g.savedEpoch {
		return Change{}, false
	}
	change = Change{Kind: g.kind, Epoch: g.epoch}
	for _, id := range slices.Sorted(maps.Keys(g.unsaved)) {
		if m := g.members[id]; m != nil {
			change.Members = append(change.Members, m.Member)
		} else {
			change.Removed = append(change.Removed, id)
		}
	}
	g.unsaved, g.savedEpoch = map[string]bool{}, g.epoch
	return change, true
}

func (g *Group) Kind() Kind   { return g.kind }
func (g *Group) Epoch() int32 { return g.epoch }
func (g *Group) Len() int     { return len(g.members) }

// Bytes estimates the memory that the group takes.
func (g *Group) Bytes() int { return g.bytes + g.view.size() }

// Members returns the members in order of id.
func (g *Group) Members() []Member {
	members := make([]Member, 0, len(g.members))
	for _, m := range g.members {
		members = append(members, m.Member)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// State is only ever Empty or Stable for a share group.
func (g *Group) State() State {
	switch {
	case len(g.members) == 0:
		return Empty
	case g.kind == Share:
		return Stable
	case g.stale:
		return Assigning
	}
	for _, m := range g.members {
		if !m.Away && !g.reconciled(m) {
			return Reconciling
		}
	}
	return Stable
}
