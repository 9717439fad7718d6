package codec

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"testing"
)

// stored is what released builds have on disk for the fields that readAll expects.
var stored = []byte{2, 1, 0xd8, 0x04, 4, 'h', 'i', 1, 0, 0xca, 0xfe}

func readAll(data []byte) (ints [2]int64, text, null, empty []byte, fixed [2]byte, err error) {
	r := NewReader(data)
	r.Version(1)
	ints, text, null, empty = [2]int64{r.Int(), r.Int()}, r.Bytes(), r.NullableBytes(), r.NullableBytes()
	r.Fill(fixed[:])
	return ints, text, null, empty, fixed, r.Finish()
}

func TestStoredBytes(t *testing.T) {
	written := AppendNullableBytes(AppendNullableBytes(AppendBytes(Append(nil, 1, -1, 300), "hi"), nil), []byte{})
	if written = append(written, 0xca, 0xfe); !bytes.Equal(written, stored) {
		t.Errorf("wrote %x, want %x", written, stored)
	}
	ints, text, null, empty, fixed, err := readAll(stored)
	if err != nil || ints != [2]int64{-1, 300} || string(text) != "hi" || null != nil || empty == nil || fixed != [2]byte{0xca, 0xfe} {
		t.Errorf("read %v, %q, %#v, %#v, %x, %v", ints, text, null, empty, fixed, err)
	}
}

func TestDataOfAnotherLengthIsMalformed(t *testing.T) {
	longer := append(bytes.Clone(stored), 0)
	for n := range len(longer) + 1 {
		if _, _, _, _, _, err := readAll(longer[:n]); errors.Is(err, ErrMalformed) == (n == len(stored)) {
			t.Errorf("%d of %d bytes gave %v", n, len(stored), err)
		}
	}
}

func TestCountsAreBounded(t *testing.T) {
	for count, want := range map[int64]int{-1: 0, 0: 0, 1: 1, 2: 2, 3: 0, 4: 0, math.MaxInt64: 0} {
		r := NewReader(append(Append(nil, count), 0, 0, 0))
		if got := r.CountBetween(1, 2); got != want || (r.Err() == nil) != (want > 0) {
			t.Errorf("a count of %d gave %d, %v", count, got, r.Err())
		}
	}
	if r := NewReader(Append(nil, 2, 0)); r.Count() != 0 || r.Err() == nil {
		t.Error("two items were counted in one byte")
	}
}

func TestTheFirstFailureStands(t *testing.T) {
	r := NewReader(Append(nil, 2, 7, 7))
	r.Version(1)
	if v, rest, err := r.Int(), r.Rest(), r.Finish(); v != 0 || rest != nil || err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("after an unknown version: %d, %x, %v", v, rest, err)
	}
}
