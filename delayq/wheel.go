package delayq

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
)

// never is later than any due time. All times are Unix milliseconds.
const never = math.MaxInt64

// ticket stands for a staged record. Tickets are released in their order.
type ticket struct{ due, offset int64 }

func (t ticket) compare(u ticket) int {
	if t.due != u.due {
		return cmp.Compare(t.due, u.due)
	}
	return cmp.Compare(t.offset, u.offset)
}

// slab holds tickets, each as two varints relative to the one before. A slab is
// only appended to, so a copy of the slice can be read without a lock.
type slab []byte

const slabBytes = 16 << 10

// each reports false if the slab is malformed.
func (s slab) each(visit func(ticket)) bool {
	var t ticket
	for len(s) > 0 {
		due, n := binary.Varint(s)
		if n <= 0 {
			return false
		}
		offset, m := binary.Varint(s[n:])
		if m <= 0 {
			return false
		}
		s, t = s[n+m:], ticket{t.due + due, t.offset + offset}
		visit(t)
	}
	return true
}

// pile holds tickets in no order, a few bytes each.
type pile struct {
	slabs            []slab
	last             ticket
	earliest, latest int64
	count            int64
}

func (p *pile) add(t ticket) {
	if p.count == 0 {
		p.slabs, p.earliest, p.latest = []slab{nil}, t.due, t.due
	} else if len(p.slabs[len(p.slabs)-1]) > slabBytes-2*binary.MaxVarintLen64 {
		p.slabs, p.last = append(p.slabs, nil), ticket{}
	}
	tail := &p.slabs[len(p.slabs)-1]
	if cap(*tail)-len(*tail) < 2*binary.MaxVarintLen64 {
		*tail = append(make(slab, 0, min(max(2*cap(*tail), 64), slabBytes)), *tail...)
	}
	*tail = binary.AppendVarint(binary.AppendVarint(*tail, t.due-p.last.due), t.offset-p.last.offset)
	p.last, p.earliest, p.latest = t, min(p.earliest, t.due), max(p.latest, t.due)
	p.count++
}

func (p *pile) each(visit func(ticket)) {
	for _, s := range p.slabs {
		s.each(visit)
	}
}

const (
	levelBits = 6
	slots     = 1 << levelBits
	levels    = (63 + levelBits - 1) / levelBits
)

// wheel holds tickets that are due after now. A slot of level n spans 64^n ms.
// A ticket lies in the level of the highest digit in which its time differs from
// now, so lower levels are wholly earlier, and it sinks as now nears it.
type wheel struct {
	now    int64
	count  int64
	levels [levels]*level // made on first use
}

type level struct {
	occupied uint64
	slots    [slots]*pile
}

// add needs a ticket that is due after now.
func (w *wheel) add(t ticket) {
	n := (bits.Len64(uint64(t.due^w.now)) - 1) / levelBits
	if w.levels[n] == nil {
		w.levels[n] = new(level)
	}
	l, slot := w.levels[n], t.due>>(n*levelBits)%slots
	if l.slots[slot] == nil {
		l.slots[slot] = new(pile)
		l.occupied |= 1 << slot
	}
	l.slots[slot].add(t)
	w.count++
}

// piles yields the occupied slots, earliest first.
func (w *wheel) piles(yield func(*pile) bool) {
	for _, l := range w.levels {
		if l == nil {
			continue
		}
		for left := l.occupied; left != 0; left &= left - 1 {
			if !yield(l.slots[bits.TrailingZeros64(left)]) {
				return
			}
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
	var reached []*pile
	for n, l := range w.levels {
		for shift := n * levelBits; l != nil && l.occupied != 0; l.occupied &= l.occupied - 1 {
			slot := bits.TrailingZeros64(l.occupied)
			if l.slots[slot].earliest>>shift > to>>shift {
				break
			}
			reached, l.slots[slot] = append(reached, l.slots[slot]), nil
		}
	}
	w.now = to
	for _, p := range reached {
		w.count -= p.count
		p.each(func(t ticket) {
			if t.due <= to {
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
