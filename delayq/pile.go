package delayq

import (
	"cmp"
	"encoding/binary"
	"math"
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

// each visits the tickets in order, and returns false if the slab is malformed.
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
