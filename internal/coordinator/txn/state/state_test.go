package state

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

const timeout = 1000

var (
	start   = Input{Now: time.UnixMilli(1 << 40), SpareID: 7, MaxTimeout: time.Hour}
	late    = Input{Now: start.Now.Add(timeout * time.Millisecond), SpareID: 8, MaxTimeout: time.Hour}
	first   = Producer{7, 0}
	second  = Producer{7, 1}
	a, b, c = []Partition{{"a", 0, 1}}, []Partition{{"a", 1, 2}}, []Partition{{"b", 0, 3}}
)

func (s State) then(change *Change, err error) State {
	if err != nil {
		panic(err)
	}
	if change == nil {
		return s
	}
	return s.With(change)
}

func (s State) finished() State { return s.With(s.Finish()) }

func record(t rapid.TB, store *Store, change *Change) {
	t.Helper()
	if err := store.Apply(Encode(Record{"id", change})); err != nil {
		t.Fatal(err)
	}
}

var (
	empty   = State{}.then(State{}.Init(start, NoProducer, Start{Timeout: timeout}))
	ongoing = empty.then(empty.Add(start, first, a))
)

func TestEnd(t *testing.T) {
	end := func(commit, bump bool) State { return ongoing.then(ongoing.End(start, first, commit, bump)).finished() }
	bumped := end(true, true)
	states := map[string]State{
		"unknown": {}, "empty": empty, "ongoing": ongoing,
		"committed": end(true, false), "aborted": end(false, false), "committed v2": bumped, "aborted v2": end(false, true),
		"next ongoing": bumped.then(bumped.Add(start, second, b)),
		"timed out":    ongoing.then(ongoing.Expire(late)).finished(),
		"replaced":     ongoing.then(ongoing.Init(start, NoProducer, Start{Timeout: timeout})).finished(),
	}
	const decides, repeats, invalid, fenced = "decides", "repeats", "INVALID_TXN_STATE", "PRODUCER_FENCED"
	for _, test := range []struct {
		state         string
		from          Producer
		bump          bool
		commit, abort string
	}{
		{"unknown", Producer{}, true, "INVALID_PRODUCER_ID_MAPPING", "INVALID_PRODUCER_ID_MAPPING"},
		{"ongoing", Producer{9, 0}, true, "INVALID_PRODUCER_ID_MAPPING", "INVALID_PRODUCER_ID_MAPPING"},
		{"ongoing", NoProducer, true, "INVALID_PRODUCER_ID_MAPPING", "INVALID_PRODUCER_ID_MAPPING"},
		{"empty", first, false, invalid, invalid},
		{"empty", first, true, invalid, decides},
		{"ongoing", first, false, decides, decides},
		{"ongoing", second, true, fenced, fenced},
		{"committed", first, false, repeats, invalid},
		{"aborted", first, false, invalid, repeats},
		{"committed v2", first, true, repeats, invalid},
		{"committed v2", second, true, invalid, decides},
		{"aborted v2", first, true, fenced, repeats},
		{"next ongoing", first, true, fenced, fenced},
		{"timed out", first, false, fenced, repeats},
		{"replaced", first, true, fenced, fenced},
	} {
		for commit, want := range map[bool]string{true: test.commit, false: test.abort} {
			change, err := states[test.state].End(start, test.from, commit, test.bump)
			got := repeats
			if code, ok := errors.AsType[*kerr.Error](err); ok {
				got = code.Message
			} else if change != nil {
				got = decides
			}
			if got != want {
				t.Errorf("%+v, commit %v: got %s", test, commit, got)
			}
		}
	}
}

func TestInitByAKnownProducer(t *testing.T) {
	renewed := ongoing.then(ongoing.Init(start, first, Start{Timeout: timeout}))
	if m := renewed.Marker(0); renewed.Producer != second || m.Commit || m.Epoch != 1 || !slices.Equal(renewed.Ending, a) {
		t.Fatalf("a new epoch gave %+v", renewed)
	}
	for name, s := range map[string]State{"a retry": renewed, "a timeout": ongoing.then(ongoing.Expire(late))} {
		if change, err := s.Init(start, first, Start{Timeout: timeout}); change != nil || err != nil || s.Producer != second {
			t.Errorf("after %s: got %+v, %v", name, change, err)
		}
	}
	replaced := ongoing.then(ongoing.Init(start, NoProducer, Start{Timeout: timeout})).finished()
	if _, err := replaced.Init(start, first, Start{Timeout: timeout}); !errors.Is(err, kerr.ProducerFenced) {
		t.Errorf("a replaced producer got %v", err)
	}
}

func TestSteadyProducerLogsOneAddition(t *testing.T) {
	s := ongoing.then(ongoing.Add(start, first, b))
	s = s.then(s.End(start, first, true, false))
	for i, partitions := range [][]Partition{a, b, c} {
		change, _ := s.Add(start, first, partitions)
		if s = s.With(change); change.Unlogged != (i == 1) {
			t.Errorf("adding %v gave %+v", partitions, change)
		}
	}
}

func TestLimits(t *testing.T) {
	for _, ms := range []int32{-1, 0, 3_600_001} {
		if _, err := empty.Init(start, NoProducer, Start{Timeout: ms}); !errors.Is(err, kerr.InvalidTransactionTimeout) {
			t.Errorf("a timeout of %d got %v", ms, err)
		}
	}
	if _, err := empty.Init(start, NoProducer, Start{Timeout: 3_600_000}); err != nil {
		t.Errorf("Flink's default timeout of an hour got %v", err)
	}
	var many []Partition
	for i := range int32(maxPartitions) {
		many = append(many, Partition{"many", i, 1})
	}
	full := empty.then(empty.Add(start, first, many))
	if _, err := full.Add(start, first, a); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a partition too many got %v", err)
	}
}

func TestOnlyAnOpenTransactionExpires(t *testing.T) {
	committed := ongoing.then(ongoing.End(start, first, true, true))
	for _, s := range []State{{}, empty, committed, committed.finished()} {
		if change, err := s.Expire(Input{Now: start.Now.AddDate(100, 0, 0)}); change != nil || err != nil {
			t.Errorf("%+v gave %+v, %v", s, change, err)
		}
	}
}

func TestFrozenStateStaysAsItWas(t *testing.T) {
	var store Store
	created, _ := State{}.Init(start, NoProducer, Start{Timeout: timeout})
	record(t, &store, created)
	before, frozen := store.Freeze()(), store.Freeze()
	record(t, &store, &Change{})
	if !bytes.Equal(frozen(), before) || bytes.Equal(store.Freeze()(), before) {
		t.Errorf("%s was frozen as %s, and is now %s", before, frozen(), store.Freeze()())
	}
}

func TestAnUnknownRecordChangesNothing(t *testing.T) {
	var store Store
	created, _ := State{}.Init(start, NoProducer, Start{Timeout: timeout})
	record(t, &store, created)
	before := store.Freeze()()
	for want, unknown := range map[string]string{
		"format version":   "\x7f{}",
		`field "prepared"`: string(rune(format.Version)) + `{"id":"id","phase":2,"prepared":true}`,
		"phase 9":          string(rune(format.Version)) + `{"id":"id","phase":9}`,
		"after its end":    string(rune(format.Version)) + `{"id":"id","phase":2}{}`,
	} {
		if err := store.Apply([]byte(unknown)); err == nil || !strings.Contains(err.Error(), want) || !bytes.Equal(store.Freeze()(), before) {
			t.Errorf("got %v, want an error about %s and no change", err, want)
		}
	}
	if err := store.Restore([]byte(string(rune(format.Version)) + `{"states":{"id":{"prepared":true}}}`)); err == nil {
		t.Error("a snapshot lost a field")
	}
}

// TestAnyOrderOfRequests has every identity that was ever given out send any
// request at any time, near the end of the epochs.
func TestAnyOrderOfRequests(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var store Store
		s, in, bump := State{}, start, rapid.Bool().Draw(t, "version 2")
		known := []Producer{NoProducer}
		confirmed := map[Partition]int64{} // partitions that await a marker, and the numbers of their transactions
		var owner Producer                 // of the ongoing transaction
		apply := func(change *Change, _ error) {
			if change == nil {
				return
			}
			if s.Phase == Unknown {
				change.Producer.Epoch = lastEpoch - 2
			}
			before := s
			s = s.With(change)
			if !change.Unlogged {
				record(t, &store, change)
			}
			if in.SpareID++; s.Producer != before.Producer {
				if slices.Contains(known, s.Producer) || s.Producer.Epoch < 0 || s.Producer.Epoch == math.MaxInt16 {
					t.Fatalf("%v is given out after %v", s.Producer, known)
				}
				known = append(known, s.Producer)
			}
			if !change.Decide {
				return
			}
			if len(before.Ending) > 0 {
				t.Fatal("a decision replaced one whose markers were not written")
			}
			m := s.Marker(0)
			for p, began := range confirmed {
				if !slices.Contains(s.Ending, p) || began >= m.Decision || m.ProducerID != owner.ID || m.Epoch < owner.Epoch {
					t.Fatalf("%+v to %v does not end transaction %d of %v in %v", m, s.Ending, began, owner, p)
				}
			}
			clear(confirmed)
		}
		from := func() Producer { return rapid.SampledFrom(known[max(len(known)-3, 0):]).Draw(t, "from") }
		t.Repeat(map[string]func(*rapid.T){
			"init": func(*rapid.T) { apply(s.Init(in, from(), Start{Timeout: timeout})) },
			"new":  func(*rapid.T) { apply(s.Init(in, NoProducer, Start{Timeout: timeout})) },
			"add": func(t *rapid.T) {
				p, partitions := from(), rapid.SampledFrom([][]Partition{a, b, c}).Draw(t, "partitions")
				apply(s.Add(in, p, partitions))
				if s.Verify(p, partitions) == nil {
					if p != known[len(known)-1] || s.Began() <= s.Marker(0).Decision {
						t.Fatalf("%v is confirmed in %+v", p, s)
					}
					confirmed[partitions[0]], owner = s.Began(), p
				}
			},
			"end": func(t *rapid.T) {
				p, commit := from(), rapid.Bool().Draw(t, "commit")
				change, err := s.End(in, p, commit, bump)
				if change != nil && p != known[len(known)-1] {
					t.Fatalf("%v ended a transaction of %v", p, s.Producer)
				}
				if apply(change, err); err == nil && s.Commit != commit {
					t.Fatalf("commit=%v succeeded in %+v", commit, s)
				}
			},
			"finish": func(*rapid.T) {
				if len(s.Ending) > 0 {
					apply(s.Finish(), nil)
				}
			},
			"wait": func(*rapid.T) {
				in.Now = in.Now.Add(600 * time.Millisecond)
				apply(s.Expire(in))
			},
			"restart": func(t *rapid.T) {
				err := store.Restore(store.Freeze()())
				stored := store.All()["id"].Inherited()
				if err != nil || !reflect.DeepEqual(stored, s.Inherited()) {
					t.Fatalf("%+v is stored for %+v: %v", stored, s, err)
				}
				s = stored
			},
		})
	})
}
