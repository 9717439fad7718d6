package partition

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/partition/remote"
)

// A state has the first version, which is that of feature level 1, until it has a catalog.
const (
	stateVersion       = 1
	tieredStateVersion = formats.PartitionState
)

// frozenState is a copy of a state that no later entry changes.
type frozenState struct {
	start, end   int64
	compaction   compactionState
	age, agedAt  int64
	producers    []producer // in the order in which they expire
	transactions transactionTable
	feeds        feedTable
	jobsBelow    int64
	private      privateRuns
	tier         tierState
}

// frozen returns a copy for a checkpoint. It shares the lists of compaction marks and aborted
// transactions, whose elements are never overwritten.
func (s *state) frozen() *frozenState {
	f := &frozenState{
		start: s.start, end: s.highWatermark, compaction: s.compaction, jobsBelow: s.jobsBelow, private: s.private, tier: s.tier,
		age: s.producers.age, agedAt: s.producers.agedAt, producers: make([]producer, 0, len(s.producers.byID)),
		transactions: transactionTable{open: maps.Clone(s.transactions.open), aborted: maps.Clone(s.transactions.aborted)},
		feeds:        feedTable{cursors: maps.Clone(s.feeds.cursors), announced: s.feeds.announced},
	}
	for p := range s.producers.all {
		f.producers = append(f.producers, *p)
	}
	return f
}

// encode writes the version as a byte and the rest as varints.
func (s *frozenState) encode() []byte {
	c := &s.compaction
	out := []byte{stateVersion}
	if s.tier.catalog.Serial > 0 {
		out = s.tier.catalog.Encode(codec.Append([]byte{tieredStateVersion}, s.tier.localStart))
	}
	out = codec.Append(out, s.start, s.end, c.dirtyBytes)
	for _, p := range []plan{c.previous, c.latest} {
		out = codec.Append(out, int64(p.index), p.end, p.horizon)
	}
	out = codec.Append(out, int64(len(c.marks)))
	for _, m := range c.marks {
		out = codec.Append(out, m.end, m.at)
	}
	out = codec.Append(out, s.age, s.agedAt, int64(len(s.producers)))
	for _, p := range s.producers {
		out = codec.Append(out, p.id, p.lastWrite, p.since, int64(p.epoch), p.next, p.decision, bit(p.sequenced), bit(p.inTransaction), int64(p.size))
		for _, b := range p.recent[:p.size] {
			out = codec.Append(out, int64(b.sequence), int64(b.count), b.offset, b.appendTime)
		}
	}
	return s.private.encode(appendJobsBelow(s.feeds.encode(s.transactions.encode(out)), s.jobsBelow))
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// encode writes each aborted span relative to the one before, in a few bytes.
func (t *transactionTable) encode(out []byte) []byte {
	out = codec.Append(out, int64(len(t.open)))
	for _, producer := range slices.Sorted(maps.Keys(t.open)) {
		out = codec.Append(out, producer, t.open[producer])
	}
	out = codec.Append(out, int64(len(t.aborted)))
	for _, producer := range slices.Sorted(maps.Keys(t.aborted)) {
		out = codec.Append(out, producer, int64(len(t.aborted[producer])))
		var last span
		for _, s := range t.aborted[producer] {
			out, last = codec.Append(out, s.first-last.marker, s.marker-s.first), s
		}
	}
	return out
}

func (t *transactionTable) decode(in *codec.Reader) {
	for range in.Count() {
		t.begin(in.Int(), in.Int())
	}
	for range in.Count() {
		producer, last := in.Int(), span{}
		for range in.CountBetween(1, math.MaxInt) {
			last.first = last.marker + in.Int()
			last.marker = last.first + in.Int()
			t.abort(producer, last)
		}
	}
}

func decodeState(data []byte) (state, error) {
	if len(data) == 0 {
		return state{}, nil
	}
	var s state
	in := codec.NewReader(data[1:])
	if data[0] != stateVersion {
		if err := codec.CheckVersion(int64(data[0]), tieredStateVersion); err != nil {
			return state{}, err
		}
		s.tier = tierState{localStart: in.Int(), catalog: remote.DecodeCatalog(in)}
		in.Require(s.tier.catalog.Serial > 0)
	}
	s.start, s.highWatermark = in.Int(), in.Int()
	c := &s.compaction
	c.dirtyBytes = in.Int()
	for _, p := range []*plan{&c.previous, &c.latest} {
		*p = plan{index: uint64(in.Int()), end: in.Int(), horizon: in.Int()}
	}
	for range in.CountBetween(0, maxMarks) {
		c.marks = append(c.marks, compactionMark{end: in.Int(), at: in.Int()})
	}
	s.producers.age, s.producers.agedAt = in.Int(), in.Int()
	for range in.Count() { // open transactions can take it past maxProducers
		p := &producer{id: in.Int(), lastWrite: in.Int(), since: in.Int()}
		p.epoch, p.next, p.decision = int16(in.Int()), in.Int(), in.Int()
		p.sequenced, p.inTransaction = in.Int() == 1, in.Int() == 1
		p.size = in.CountBetween(0, recentBatches)
		for i := range p.size {
			p.recent[i] = batchMetadata{sequence: int32(in.Int()), count: int32(in.Int()), offset: in.Int(), appendTime: in.Int()}
		}
		if !in.Require(s.producers.byID[p.id] == nil) {
			return state{}, in.Err()
		}
		s.producers.push(p)
	}
	s.transactions.decode(in)
	s.feeds.decode(in)
	var err error
	s.jobsBelow, data = cutJobsBelow(in.Rest())
	s.private, err = decodePrivateRuns(data)
	return s, cmp.Or(in.Finish(), err)
}
