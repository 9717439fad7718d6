package log

import (
	"path/filepath"
	"testing"
)

func TestTailFrom(t *testing.T) {
	l, err := Create(Config{Dir: filepath.Join(t.TempDir(), "log"), Limits: Limits{SegmentBytes: 400}}, 1, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	// Every third entry takes no offset, and the others take two.
	var entries []Entry
	var offset int64
	for i := range 20 {
		e := Entry{Index: uint64(i + 1), Offset: offset, Count: int32(min(i%3, 1) * 2), AppendedAt: int64(i), Data: make([]byte, 10*i)}
		e.Sum, offset = Checksum(e.Data), e.nextOffset()
		if err := l.Append([]Entry{e}); err != nil {
			t.Fatal(err)
		}
		entries = append(entries, e)
	}
	for from := range offset + 1 {
		var want Tail
		for _, e := range entries {
			if want.Bytes > 0 {
				want.Bytes += e.storedBytes()
			} else if e.Count > 0 && e.nextOffset() > from {
				want = Tail{Bytes: e.storedBytes(), FirstBytes: e.storedBytes(), AppendedAt: e.AppendedAt}
			}
		}
		if got, err := l.TailFrom(from); err != nil || got != want {
			t.Errorf("from offset %d: got %+v and %v, want %+v", from, got, err, want)
		}
	}
}
