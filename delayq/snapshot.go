package delayq

import (
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/base/codec"
)

// frozenState is a copy of a state that no later entry changes.
type frozenState struct {
	counters      []int64
	rows          []row
	cancellations []cancellation
	open          map[int64]effects
	runs          []run
	waiting       []slab
	names         *frozenNames // or nil
}

// frozen returns a copy for a checkpoint. It shares slabs, runs and cancellations, which are only
// appended to, so it copies no ticket.
func (s *state) frozen() *frozenState {
	f := &frozenState{
		counters: []int64{s.wheel.now, s.records.end, s.nextRun, s.released, s.cancelled, s.cancels.knownFrom},
		rows:     slices.Clone(s.records.rows), cancellations: s.cancels.cancellations, open: make(map[int64]effects, len(s.open)), runs: s.runs,
	}
	for producer, g := range s.open {
		f.open[producer] = effects{tickets: pile{slabs: slices.Clone(g.tickets.slabs)}, cancels: g.cancels, named: g.named}
	}
	for p := range s.wheel.piles {
		f.waiting = append(f.waiting, p.slabs...)
	}
	if s.names != nil {
		f.names = s.names.frozen()
	}
	return f
}

func (s *frozenState) appendTo(out []byte) []byte {
	out = codec.Append(encodeVersion(out, s.names != nil), s.counters...)

	out = codec.Append(out, int64(len(s.rows)))
	var base int64
	for _, r := range s.rows {
		out, base = codec.Append(out, r.base-base, int64(r.held), int64(r.cancellable)), r.base
	}
	out = codec.Append(out, int64(len(s.cancellations)))
	var last cancellation
	for _, w := range s.cancellations {
		out, last = codec.Append(out, w.offset-last.offset, w.by-last.by, w.at-last.at), w
	}
	out = codec.Append(out, int64(len(s.open)))
	for _, producer := range slices.Sorted(maps.Keys(s.open)) {
		g := s.open[producer]
		out = codec.Append(codec.Append(out, producer, int64(len(g.cancels))), g.cancels...)
		if out = appendSlabs(out, g.tickets.slabs); s.names != nil {
			out = appendChanges(out, g.named)
		}
	}
	out = codec.Append(out, int64(len(s.runs)))
	for _, r := range s.runs {
		var packed pile
		for _, t := range r.tickets {
			packed.add(t)
		}
		out = appendSlabs(codec.Append(out, r.number), packed.slabs)
	}
	if out = appendSlabs(out, s.waiting); s.names != nil {
		out = s.names.appendTo(out)
	}
	return out
}

func appendSlabs(out []byte, slabs []slab) []byte {
	const lengthBytes = 3
	size := 0
	for _, s := range slabs {
		size += lengthBytes + len(s)
	}
	out = slices.Grow(codec.Append(out, int64(len(slabs))), size)
	for _, s := range slabs {
		out = codec.AppendBytes(out, s)
	}
	return out
}

func readSlabs(in *codec.Reader, visit func(ticket)) {
	for range in.Count() {
		in.Require(slab(in.Bytes()).each(visit))
	}
}

func decodeState(data []byte) (*state, error) {
	s := new(state)
	if len(data) == 0 {
		return s, nil
	}
	in, named := decode(data)
	s.wheel.now, s.records.end, s.nextRun = in.Int(), in.Int(), in.Int()
	s.released, s.cancelled, s.cancels.knownFrom = in.Int(), in.Int(), in.Int()
	in.Require(s.wheel.now >= 0)

	s.records.rows = make([]row, in.Count())
	var base int64
	for i := range s.records.rows {
		base += in.Int()
		s.records.rows[i] = row{base: base, held: uint64(in.Int()), cancellable: uint64(in.Int())}
		if s.records.rows[i].held == 0 {
			s.records.emptyRows++
		}
	}
	s.records.held = s.records.Count(0, s.records.end)
	var last cancellation
	for range in.Count() {
		last = cancellation{offset: last.offset + in.Int(), by: last.by + in.Int(), at: last.at + in.Int()}
		s.cancels.add(last)
	}
	s.open = map[int64]*effects{}
	for range in.Count() {
		g := new(effects)
		s.open[in.Int()] = g
		for range in.Count() {
			g.cancels = append(g.cancels, in.Int())
		}
		if readSlabs(in, g.tickets.add); named {
			g.named = readChanges(in)
		}
		s.openCancels += int64(len(g.cancels) + len(g.named))
	}
	for range in.Count() {
		r := run{number: in.Int()}
		readSlabs(in, func(t ticket) { r.tickets = append(r.tickets, t) })
		in.Require(len(r.tickets) > 0)
		s.runs = append(s.runs, r)
	}
	readSlabs(in, func(t ticket) {
		if in.Require(t.due > s.wheel.now) {
			s.wheel.add(t)
		}
	})
	if named {
		s.names = readNames(in, s.open)
	}
	return s, finish(in, "saved delays")
}
