package batch

import (
	"bytes"
	"testing"
)

func TestIndexGivesEachRecordOrFindsTheFlip(t *testing.T) {
	var records []Record
	for i := range 60 {
		size := 1 + i
		if i > 40 && i%4 == 0 {
			size = stretchBytes / 3 * (i % 5)
		}
		records = append(records, Record{Value: bytes.Repeat([]byte{byte(i)}, size)})
	}
	b, err := Build(None, Producer{ID: -1}, records...)
	if err != nil {
		t.Fatal(err)
	}
	x, err := b.Index()
	if err != nil {
		t.Fatal(err)
	}
	var scratch []byte
	refused := func() (count int) {
		for offset, want := range records {
			if got, ok, err := x.Record(int64(offset), &scratch); err != nil {
				count++
			} else if !ok || !bytes.Equal(got.Value, want.Value) {
				t.Fatalf("offset %d gave %v, %v", offset, got.Value, ok)
			}
		}
		return count
	}
	if n := refused(); n > 0 {
		t.Fatalf("%d sound records were refused", n)
	}
	for at := 0; at < len(b); at += 1 + at/100 {
		b[at] ^= 1
		if n := refused(); at >= HeaderBytes && (n == 0 || n > stretchRecords) {
			t.Fatalf("a flip at %d refused %d records", at, n)
		}
		b[at] ^= 1
	}
}
