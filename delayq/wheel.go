package delayq

import "math/bits"

const (
	levelBits = 6
	slots     = 1 << levelBits
	levels    = (63 + levelBits - 1) / levelBits

	// splitAt bounds how many tickets move to a lower level at once, and so how long many far-off
	// records can delay those that are due.
	splitAt = 1 << 15
)

// wheel is a hierarchical timing wheel of the tickets that are due after now. A slot of level n
// spans 64^n ms. A ticket lies in the level of the highest base-64 digit in which its time differs
// from now, so all tickets in a lower level are earlier. It sinks to lower levels as now approaches
// it.
type wheel struct {
	now    int64
	count  int64
	levels [levels]*level // made on first use
}

type level struct {
	occupied uint64
	slots    [slots]*slot
}

// slot keeps its tickets in one pile until that reaches splitAt. It is then split into finer, which
// has the slots of the level below, so that those can later sink without touching each ticket.
type slot struct {
	pile
	start int64 // of its span
	finer *level
}

// add needs a ticket that is due after now.
func (w *wheel) add(t ticket) {
	n := (bits.Len64(uint64(t.due^w.now)) - 1) / levelBits
	w.level(n).add(n, t)
	w.count++
}

func (w *wheel) level(n int) *level {
	if w.levels[n] == nil {
		w.levels[n] = new(level)
	}
	return w.levels[n]
}

// The methods of a level take its number as n.

func (l *level) add(n int, t ticket) {
	shift := n * levelBits
	s := l.slots[t.due>>shift%slots]
	if s == nil {
		s = &slot{start: t.due >> shift << shift}
		l.put(n, s)
	}
	if s.count >= splitAt && n > 0 {
		s.finer = new(level)
		s.each(func(t ticket) { s.finer.add(n-1, t) })
		s.pile = pile{}
	}
	if s.finer != nil {
		s.finer.add(n-1, t)
	} else {
		s.add(t)
	}
}

// put needs the slot's place to be vacant.
func (l *level) put(n int, s *slot) {
	i := s.start >> (n * levelBits) % slots
	l.slots[i] = s
	l.occupied |= 1 << i
}

// piles yields the level's piles, earliest first. It returns false if yield does.
func (l *level) piles(yield func(*pile) bool) bool {
	for left := l.occupied; left != 0; left &= left - 1 {
		if s := l.slots[bits.TrailingZeros64(left)]; s.finer == nil && !yield(&s.pile) || s.finer != nil && !s.finer.piles(yield) {
			return false
		}
	}
	return true
}

// piles yields those that hold tickets, earliest first.
func (w *wheel) piles(yield func(*pile) bool) {
	for _, l := range w.levels {
		if l != nil && !l.piles(yield) {
			return
		}
	}
}

// next returns the earliest due time, or never.
func (w *wheel) next() int64 {
	for p := range w.piles {
		return p.earliest
	}
	return never
}

// advance moves now forward, and passes on the tickets that are due by then, in
// no particular order.
func (w *wheel) advance(to int64, expire func(ticket)) {
	if to <= w.now {
		return
	}
	w.now = to
	// Lowest first: a slot sinks into levels that have been emptied by then.
	for n, l := range w.levels {
		for l != nil && l.occupied != 0 {
			i := bits.TrailingZeros64(l.occupied)
			s := l.slots[i]
			if s.start > to {
				return
			}
			l.slots[i], l.occupied = nil, l.occupied&^(1<<i)
			w.sink(n, s, expire)
		}
	}
}

// sink takes a slot of level n that now may have reached. It expires the tickets that are due, and
// moves the rest to lower levels.
func (w *wheel) sink(n int, s *slot, expire func(ticket)) {
	switch {
	case s.start > w.now:
		w.level(n).put(n, s)
	case s.finer != nil:
		for left := s.finer.occupied; left != 0; left &= left - 1 {
			w.sink(n-1, s.finer.slots[bits.TrailingZeros64(left)], expire)
		}
	default:
		w.count -= s.count
		s.each(func(t ticket) {
			if t.due <= w.now {
				expire(t)
			} else {
				w.add(t)
			}
		})
	}
}

// retain removes the tickets that keep does not accept.
func (w *wheel) retain(keep func(ticket) bool) {
	old := *w
	*w = wheel{now: old.now}
	for p := range old.piles {
		p.each(func(t ticket) {
			if keep(t) {
				w.add(t)
			}
		})
	}
}
