package store

import (
	"cmp"
	"math"
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

const (
	// Forever is the Retention of an offset whose client asked for none. Only a Lapse ends it by age.
	Forever = math.MaxInt64
	// level1Retention is the seven days that feature level 1 stores when a client asks for no
	// retention. Such offsets must no longer expire. Every replica would remove them on an Expire
	// record, so the leader writes none while one of them is due.
	level1Retention = 7 * 24 * 60 * 60 * 1000
)

// Expired returns the groups with offsets that have outlived, at now, the
// retention that their client asked for, and those that have had neither members
// nor offsets since before unusedSince.
func (s *Store) Expired(now, unusedSince int64) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var expired []string
	for id, g := range s.groups {
		if !g.inUse() && (len(g.topics) == 0 && g.savedAt < unusedSince || g.dueToExpire(now)) {
			expired = append(expired, id)
		}
	}
	return expired
}

// IdleGroup is a group with no members and no offsets in an open transaction.
type IdleGroup struct {
	ID    string
	Since int64 // its last commit or the departure of its last member, Unix ms
	bytes int
}

// Excess returns the groups to delete so that at most maxGroups and maxOffsetBytes
// remain, longest idle first. It takes only those idle since before idleSince, so
// they may not be enough.
func (s *Store) Excess(maxGroups, maxOffsetBytes int, idleSince int64) (excess []IdleGroup) {
	s.mu.RLock()
	groups, offsetBytes := len(s.groups), s.offsetBytes
	var idle []IdleGroup
	if groups > maxGroups || offsetBytes > maxOffsetBytes {
		idle = s.idle(idleSince)
	}
	s.mu.RUnlock()
	slices.SortFunc(idle, func(a, b IdleGroup) int { return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.ID, b.ID)) })
	for _, g := range idle {
		if groups <= maxGroups && offsetBytes <= maxOffsetBytes {
			break
		}
		groups, offsetBytes = groups-1, offsetBytes-g.bytes
		excess = append(excess, g)
	}
	return excess
}

func (s *state) idle(before int64) (idle []IdleGroup) {
	for id, g := range s.groups {
		if g.inUse() {
			continue
		}
		found := IdleGroup{ID: id, Since: g.savedAt}
		for name, t := range g.topics {
			found.bytes += topicOverhead + len(name)
			for _, o := range t.offsets {
				found.Since, found.bytes = max(found.Since, o.Time), found.bytes+o.size()
			}
		}
		if found.Since < before {
			idle = append(idle, found)
		}
	}
	return idle
}

// inUse reports whether members or an open transaction keep a group from
// expiring. A share group never expires, since its records wait for a worker.
func (g *groupState) inUse() bool {
	return g.hasMembers() || len(g.staged) > 0 || g.membership.kind == managed.Share
}

func (g *groupState) hasMembers() bool {
	return len(g.generation.Members)+len(g.membership.members) > 0
}

func (g *groupState) expired(o Offset, now int64) bool {
	return now-max(o.Time, g.savedAt) >= o.Retention
}

// dueToExpire reports whether an Expire would remove offsets, and only ones whose
// client asked for that.
func (g *groupState) dueToExpire(now int64) (due bool) {
	for _, t := range g.topics {
		for _, o := range t.offsets {
			if !g.expired(o, now) {
				continue
			}
			if o.Retention == level1Retention {
				return false
			}
			due = true
		}
	}
	return due
}
