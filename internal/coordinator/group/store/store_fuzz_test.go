package store

import (
	"bytes"
	"slices"
	"testing"
)

var fuzzSeeds = []Record{
	&Leap{To: 1 << 60},
	&Renumber{Group: "g", To: 7},
	&Lapse{Group: "g", Before: 7, Unsubscribed: []string{"t"}},
	&SaveGeneration{Group: "g", Time: 1},
	&Commit{Group: "g", Topics: []TopicOffsets{{Topic: Topic{Name: "t"}, Offsets: []Offset{{Partition: 1}}}}},
}

func FuzzRecord(f *testing.F) {
	for _, r := range fuzzSeeds {
		f.Add(Encode(r))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decode(data)
		if err != nil {
			return
		}
		if again, err := decode(Encode(r)); err != nil || !bytes.Equal(Encode(again), Encode(r)) {
			t.Errorf("the record encodes otherwise: %v", err)
		}
	})
}

func TestFrozenStateStaysAsItWas(t *testing.T) {
	var s Store
	for _, r := range slices.Concat(fuzzSeeds, fuzzSeeds) {
		before, frozen := s.Freeze()(), s.Freeze()
		if r.apply(&s.state); !bytes.Equal(frozen(), before) {
			t.Errorf("%T changed a frozen state", r)
		}
	}
}

func FuzzSnapshot(f *testing.F) {
	var s Store
	for _, r := range fuzzSeeds {
		r.apply(&s.state)
		f.Add(s.Freeze()())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var s, again Store
		if s.Restore(data) != nil {
			return
		}
		if err := again.Restore(s.Freeze()()); err != nil {
			t.Errorf("the store cannot read its own snapshot: %v", err)
		}
	})
}
