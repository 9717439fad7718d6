package delayq

import (
	"cmp"
	"slices"
)

// declaration is what a record says of the schedule that it declares.
type declaration struct {
	name string
	timing
}

// schedule is the replicated state of a recurring schedule. Its declaring record stays held, and each
// tick is a ticket for that record. Only the leader works out when ticks are due, and its notes say
// so, so that replicas agree whatever their time zone data.
type schedule struct {
	declaration
	key    digest
	offset int64 // of the latest declaration, which the ticks copy
	since  int64 // the offset of the first declaration with this timing
	anchor int64 // when that one committed; an interval counts from there
	after  int64 // the ticks due by this time have been sealed, or collapsed into one that has
	last   int64 // the due time of the latest tick, or 0
	// sealed is the offset in the ticket of the tick that awaits its release, or noTick. No other
	// tick is sealed meanwhile, so ticks do not pile up while the target takes no records.
	sealed int64
}

const noTick = -1

// tick is a note's order to seal a tick. It lapses if the schedule's timing has changed meanwhile.
type tick struct {
	key        digest
	since, due int64
}

// declare makes a schedule, or gives one a new record. Only a new timing restarts it.
func (s *state) declare(c namedChange, now int64) {
	n := s.names
	sch := n.schedules[c.key]
	if sch == nil {
		sch = &schedule{key: c.key, sealed: noTick}
		n.schedules[c.key] = sch
	} else if sch.sealed != sch.offset { // or else the tick's release frees it
		s.records.free(sch.offset)
	}
	if sch.timing != c.declared.timing {
		// A namesake that was just deleted may have had a tick sealed ahead of its time.
		sealedThrough := min(s.wheel.now, now+sealAhead)
		sch.since, sch.anchor, sch.after = c.offset, now, max(sch.after, now, sealedThrough)
	}
	sch.declaration, sch.offset = *c.declared, c.offset
	n.declared++
}

// deleteSchedule leaves a tick that is sealed to be released.
func (s *state) deleteSchedule(sch *schedule) {
	delete(s.names.schedules, sch.key)
	delete(s.names.ticking, sch.sealed)
	if sch.sealed != sch.offset {
		s.records.free(sch.offset)
	}
}

// sealTicks appends the tickets of those ticks that are still wanted.
func (n *names) sealTicks(sealed []ticket, ticks []tick) []ticket {
	if n == nil {
		return sealed
	}
	for _, t := range ticks {
		if s := n.schedules[t.key]; s != nil && s.since == t.since && s.sealed == noTick && t.due > s.after {
			s.after, s.last, s.sealed, n.ticking[s.offset] = t.due, t.due, s.offset, s
			sealed = append(sealed, ticket{t.due, s.offset})
		}
	}
	return sealed
}

// releaseTick takes any ticket that has been released. It reports whether a schedule still needs
// the ticket's record.
func (n *names) releaseTick(t ticket, late lateTicks) (needed bool) {
	if n == nil || n.ticking[t.offset] == nil {
		return false
	}
	s := n.ticking[t.offset]
	delete(n.ticking, t.offset)
	if s.sealed = noTick; t.offset >= s.since { // or else the tick was of an earlier timing
		s.after = max(s.after, late[t.offset])
	}
	return t.offset == s.offset
}

// resting counts the held records that belong to schedules and await no release.
func (n *names) resting() (count int64) {
	if n != nil {
		for _, s := range n.schedules {
			if s.sealed != s.offset {
				count++
			}
		}
	}
	return count
}

// declarations returns a number that changes whenever a schedule is declared.
func (n *names) declarations() int64 {
	if n == nil {
		return 0
	}
	return n.declared
}

// copySchedules returns the schedules by offset.
func (n *names) copySchedules() (all []schedule) {
	if n != nil {
		for _, s := range n.schedules {
			all = append(all, *s)
		}
	}
	slices.SortFunc(all, func(a, b schedule) int { return cmp.Compare(a.offset, b.offset) })
	return all
}
