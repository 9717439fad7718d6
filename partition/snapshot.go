package partition

import (
	"fmt"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
)

const stateVersion = formats.PartitionState

// frozenState is a copy of a state that no later entry changes.
type frozenState struct {
	start, end   int64
	compaction   compactionState
	age, agedAt  int64
	producers    []producer // in the order in which they expire
	transactions transactionTable
	feeds        feedTable
}

// frozen shares the lists of marks and of aborted spans, whose elements are never overwritten.
func (s *state) frozen() *frozenState {
	f := &frozenState{
		start: s.start, end: s.end, compaction: s.compaction,
		age: s.producers.age, agedAt: s.producers.agedAt, producers: make([]producer, 0, len(s.producers.byID)),
		transactions: transactionTable{open: maps.Clone(s.transactions.open), aborted: maps.Clone(s.transactions.aborted)},
		feeds:        feedTable{cursors: maps.Clone(s.feeds.cursors), announced: s.feeds.announced},
	}
	for p := s.producers.oldest; p != nil; p = p.newer {
		f.producers = append(f.producers, *p)
	}
	return f
}

// encode writes the version as a byte and the rest as varints.
func (s *frozenState) encode() []byte {
	c := &s.compaction
	out := appendVarints([]byte{stateVersion}, s.start, s.end, c.dirtyBytes)
	for _, p := range []plan{c.previous, c.latest} {
		out = appendVarints(out, int64(p.index), p.end, p.horizon)
	}
	out = appendVarints(out, int64(len(c.marks)))
	for _, m := range c.marks {
		out = appendVarints(out, m.end, m.at)
	}
	out = appendVarints(out, s.age, s.agedAt, int64(len(s.producers)))
	for _, p := range s.producers {
		out = appendVarints(out, p.id, p.lastWrite, p.since, int64(p.epoch), p.next, p.decision, bit(p.sequenced), bit(p.inTransaction), int64(p.size))
		for _, b := range p.recent[:p.size] {
			out = appendVarints(out, int64(b.sequence), int64(b.count), b.offset, b.appendTime)
		}
	}
	return s.feeds.encode(s.transactions.encode(out))
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// encode writes each aborted span relative to the one before, in a few bytes.
func (t *transactionTable) encode(out []byte) []byte {
	out = appendVarints(out, int64(len(t.open)))
	for _, producer := range slices.Sorted(maps.Keys(t.open)) {
		out = appendVarints(out, producer, t.open[producer])
	}
	out = appendVarints(out, int64(len(t.aborted)))
	for _, producer := range slices.Sorted(maps.Keys(t.aborted)) {
		out = appendVarints(out, producer, int64(len(t.aborted[producer])))
		var last span
		for _, s := range t.aborted[producer] {
			out, last = appendVarints(out, s.first-last.marker, s.marker-s.first), s
		}
	}
	return out
}

func (t *transactionTable) decode(in *varints) {
	for range in.count(0, len(in.rest)) {
		t.begin(in.next(), in.next())
	}
	for range in.count(0, len(in.rest)) {
		producer, last := in.next(), span{}
		for range in.count(1, len(in.rest)) {
			last.first = last.marker + in.next()
			last.marker = last.first + in.next()
			t.abort(producer, last)
		}
	}
}

func decodeState(data []byte) (state, error) {
	if len(data) == 0 {
		return state{}, nil
	}
	if data[0] != stateVersion {
		return state{}, fmt.Errorf("it has version %d, and this build reads version %d", data[0], stateVersion)
	}
	in := varints{rest: data[1:]}
	s := state{start: in.next(), end: in.next()}
	c := &s.compaction
	c.dirtyBytes = in.next()
	for _, p := range []*plan{&c.previous, &c.latest} {
		*p = plan{index: uint64(in.next()), end: in.next(), horizon: in.next()}
	}
	for range in.count(0, maxMarks) {
		c.marks = append(c.marks, mark{end: in.next(), at: in.next()})
	}
	s.producers.age, s.producers.agedAt = in.next(), in.next()
	for range in.count(0, len(in.rest)) { // open transactions can take it past maxProducers
		p := &producer{id: in.next(), lastWrite: in.next(), since: in.next()}
		p.epoch, p.next, p.decision = int16(in.next()), in.next(), in.next()
		p.sequenced, p.inTransaction = in.next() == 1, in.next() == 1
		p.size = in.count(0, recentBatches)
		for i := range p.size {
			p.recent[i] = stored{sequence: int32(in.next()), count: int32(in.next()), offset: in.next(), appendTime: in.next()}
		}
		if in.failed || s.producers.byID[p.id] != nil {
			return state{}, errMalformed
		}
		s.producers.push(p)
	}
	s.transactions.decode(&in)
	s.feeds.decode(&in)
	return s, in.finish()
}
