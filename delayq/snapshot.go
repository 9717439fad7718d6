package delayq

import (
	"maps"
	"slices"
)

// appendTo copies the wheel's slabs as they are, so that even a large state
// takes little time to save.
func (s *state) appendTo(out []byte) []byte {
	out = put(out, formatVersion, s.wheel.now, s.ledger.end, s.nextRun, s.released, s.cancelled, s.cancels.knownFrom)

	out = put(out, int64(len(s.ledger.rows)))
	var base int64
	for _, r := range s.ledger.rows {
		out, base = put(out, r.base-base, int64(r.held), int64(r.cancellable)), r.base
	}
	out = put(out, int64(len(s.cancels.wins)))
	var last win
	for _, w := range s.cancels.wins {
		out, last = put(out, w.offset-last.offset, w.by-last.by, w.at-last.at), w
	}
	out = put(out, int64(len(s.open)))
	for _, producer := range slices.Sorted(maps.Keys(s.open)) {
		g := s.open[producer]
		out = put(put(out, producer, int64(len(g.cancels))), g.cancels...)
		out = appendSlabs(out, g.tickets.slabs)
	}
	out = put(out, int64(len(s.runs)))
	for _, r := range s.runs {
		var packed pile
		for _, t := range r.tickets {
			packed.add(t)
		}
		out = appendSlabs(put(out, r.number), packed.slabs)
	}
	var waiting []slab
	for p := range s.wheel.piles {
		waiting = append(waiting, p.slabs...)
	}
	return appendSlabs(out, waiting)
}

func appendSlabs(out []byte, slabs []slab) []byte {
	const lengthBytes = 3
	size := 0
	for _, s := range slabs {
		size += lengthBytes + len(s)
	}
	out = slices.Grow(put(out, int64(len(slabs))), size)
	for _, s := range slabs {
		out = append(put(out, int64(len(s))), s...)
	}
	return out
}

func readSlabs(in *decoder, visit func(ticket)) {
	for range in.count() {
		in.require(slab(in.bytes()).each(visit))
	}
}

func decodeState(data []byte) (*state, error) {
	s := new(state)
	if len(data) == 0 {
		return s, nil
	}
	in := decode(data)
	s.wheel.now, s.ledger.end, s.nextRun = in.next(), in.next(), in.next()
	s.released, s.cancelled, s.cancels.knownFrom = in.next(), in.next(), in.next()
	in.require(s.wheel.now >= 0)

	s.ledger.rows = make([]row, in.count())
	var base int64
	for i := range s.ledger.rows {
		base += in.next()
		s.ledger.rows[i] = row{base: base, held: uint64(in.next()), cancellable: uint64(in.next())}
		if s.ledger.rows[i].held == 0 {
			s.ledger.emptyRows++
		}
	}
	s.ledger.held = s.ledger.Count(0, s.ledger.end)
	var last win
	for range in.count() {
		last = win{offset: last.offset + in.next(), by: last.by + in.next(), at: last.at + in.next()}
		s.cancels.add(last)
	}
	s.open = map[int64]*group{}
	for range in.count() {
		g := new(group)
		s.open[in.next()] = g
		for range in.count() {
			g.cancels = append(g.cancels, in.next())
		}
		s.openCancels += int64(len(g.cancels))
		readSlabs(in, g.tickets.add)
	}
	for range in.count() {
		r := run{number: in.next()}
		readSlabs(in, func(t ticket) { r.tickets = append(r.tickets, t) })
		in.require(len(r.tickets) > 0)
		s.runs = append(s.runs, r)
	}
	readSlabs(in, func(t ticket) {
		if in.require(t.due > s.wheel.now) {
			s.wheel.add(t)
		}
	})
	return s, in.finish("saved delays")
}
