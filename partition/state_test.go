package partition

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

func applyWhole(s *state, e log.Entry) error { return s.apply(e, len(e.Data)) }

func applyFrom(t *testing.T, s *state, id int64, sequence int32, at time.Duration) {
	b := sequenced(id, 0, sequence, "k=v")
	b.Stamp(s.highWatermark, 1)
	must(t, applyWhole(s, log.Entry{Offset: s.highWatermark, Count: 1, AppendedAt: int64(at), Data: b}))
}

// passTime applies an anonymous batch at each of the largest steps up to a time.
func passTime(t *testing.T, s *state, until time.Duration) {
	for at := time.Duration(s.producers.agedAt); at < until; {
		at = min(at+maxAgeStep, until)
		applyFrom(t, s, -1, -1, at)
	}
}

func TestAJumpOfTheClockForgetsNoProducer(t *testing.T) {
	var s state
	applyFrom(t, &s, 7, 0, 0)
	applyFrom(t, &s, -1, -1, 365*producerExpiry)
	equal(t, "batches remembered", s.producers.producerState(7).size, 1)
}

func TestProducersExpireAndAreCapped(t *testing.T) {
	var s state
	known := func(id int64) bool { return s.producers.producerState(id).size > 0 }
	for id := range int64(maxProducers) {
		applyFrom(t, &s, id, 0, 0)
	}
	applyFrom(t, &s, 0, 1, time.Hour)
	s, err := decodeState(s.frozen().encode())
	must(t, err)

	passTime(t, &s, producerExpiry)
	applyFrom(t, &s, maxProducers, 0, producerExpiry)
	if !known(0) || known(1) || !known(2) || len(s.producers.byID) != maxProducers {
		t.Fatal("the cap did not take the producer that has been silent longest")
	}
	applyFrom(t, &s, -1, -1, producerExpiry+1)
	if !known(0) || !known(maxProducers) || len(s.producers.byID) != 2 {
		t.Fatalf("%d producers remain after expiry", len(s.producers.byID))
	}
}

func TestIdempotencyKeysAndProducersDoNotDisplaceEachOther(t *testing.T) {
	for _, crowd := range []int64{0, batch.KeyedProducer} {
		var s state
		known := func(id int64) bool { return s.producers.producerState(id).size > 0 }
		other := crowd ^ batch.KeyedProducer
		applyFrom(t, &s, other, 0, 0)
		for serial := range int64(maxProducers) {
			applyFrom(t, &s, crowd|serial, 0, 0)
		}
		s, err := decodeState(s.frozen().encode())
		must(t, err)
		equal(t, "the oldest is known at the cap", known(crowd), true)
		applyFrom(t, &s, crowd|maxProducers, 0, 0)
		equal(t, "the oldest is known past the cap", known(crowd), false)
		equal(t, "the one of the other kind is known", known(other), true)
		passTime(t, &s, producerExpiry+1)
		equal(t, "producers after expiry", len(s.producers.byID), 0)
	}
}

func TestSnapshot(t *testing.T) {
	var s state
	for i := range int32(40) {
		applyFrom(t, &s, int64(i%3), i/3, time.Duration(i))
		e := command{kind: planCompaction, offset: s.highWatermark, tombstones: 1}.entry()
		e.Index, e.AppendedAt = uint64(i+1), int64(i)
		must(t, applyWhole(&s, e))
	}
	applyFrom(t, &s, 9, 0, 50)
	for i := range int64(7) {
		b := sequenced(20+i%2, 0, int32(i/2), "k=v").Transactional()
		if i%3 == 2 {
			b = batch.Marker{ProducerID: 20 + i%2, Epoch: 1, Decision: i}.Encode(0)
		}
		b.Stamp(s.highWatermark, 1)
		must(t, applyWhole(&s, log.Entry{Offset: s.highWatermark, Count: 1, Data: b}))
	}
	equal(t, "aborted and open", fmt.Sprint(s.transactions.abortedCount, len(s.transactions.open)), "2 1")
	must(t, applyWhole(&s, command{kind: moveStart, offset: 4}.entry()))
	equal(t, "marks", len(s.compaction.marks), maxMarks)

	data := s.frozen().encode()
	restored, err := decodeState(data)
	must(t, err)
	if !reflect.DeepEqual(restored, s) {
		t.Fatalf("got %+v, want %+v", restored, s)
	}
	for cut := 1; cut < len(data); cut++ {
		if _, err := decodeState(data[:cut]); err == nil {
			t.Fatalf("took the first %d of %d bytes", cut, len(data))
		}
	}
}

func TestAFrozenStateIgnoresLaterChanges(t *testing.T) {
	var s state
	change := func(round int64) {
		applyFrom(t, &s, 7, int32(round), time.Duration(round))
		for i := range int64(3) {
			first := 100*round + 10*i
			s.transactions.abort(20, span{first, first + 1})
		}
		s.transactions.forgetAbortedWithin(100*round-90, 100*round-85)
		s.transactions.begin(30+round, s.highWatermark)
		s.feeds.set(9, []byte{byte(round)})
		s.compaction.adopt(plan{end: s.highWatermark}, s.highWatermark, round)
	}
	for round := range int64(8) {
		frozen := s.frozen()
		before := frozen.encode()
		if change(round); !bytes.Equal(frozen.encode(), before) || bytes.Equal(s.frozen().encode(), before) {
			t.Fatalf("round %d changed the frozen state, or not the live one", round)
		}
	}
}

func TestUnknownVersionsAreRefused(t *testing.T) {
	newer := func(data []byte) []byte { return bytes.Replace(data, []byte{1}, []byte{9}, 1) }
	_, stateErr := decodeState(newer(new(state).frozen().encode()))
	commandErr := applyWhole(new(state), log.Entry{Data: newer(command{kind: barrier}.encode())})
	for _, err := range []error{stateErr, commandErr} {
		if err == nil || !strings.Contains(err.Error(), "version 9") {
			t.Errorf("got %v", err)
		}
	}
}

func TestABatchIsAppliedFromItsHeaderAlone(t *testing.T) {
	var whole, fromHeaders state
	m := machine{new(Partition)}
	for _, c := range []struct {
		b        batch.Batch
		suffices bool
	}{
		{sequenced(-1, -1, -1, "a=1", "b=2"), true},
		{sequenced(7, 0, 0, "a=1", "b=2"), true},
		{sequenced(8, 0, 0, "a=1").Transactional(), true},
		{batch.Marker{ProducerID: 8, Decision: 1}.Encode(0), false},
	} {
		c.b.Stamp(whole.highWatermark, 1)
		e := log.Entry{Offset: whole.highWatermark, Count: c.b.Count(), Data: c.b}
		equal(t, "the header suffices", m.HeaderSuffices(e), c.suffices)
		must(t, applyWhole(&whole, e))
		if c.suffices {
			e.Data = e.Data[:batch.HeaderBytes:batch.HeaderBytes]
		}
		must(t, fromHeaders.apply(e, len(c.b)))
		if !reflect.DeepEqual(fromHeaders, whole) {
			t.Fatalf("got %+v, want %+v", fromHeaders, whole)
		}
	}
}
