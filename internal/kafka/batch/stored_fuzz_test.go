package batch

import (
	"bytes"
	"testing"
)

// FuzzStoredBatch covers what reads batches from a log, where only the checksum is checked first.
func FuzzStoredBatch(f *testing.F) {
	r := Record{Key: []byte("key"), Value: []byte("value")}.WithHeader("name", nil)
	for _, codec := range []Codec{None, Gzip, Snappy, LZ4, Zstd} {
		b, err := Build(codec, Producer{ID: 1}, r, r, r)
		if err != nil {
			f.Fatal(err)
		}
		f.Add([]byte(b))
	}
	f.Add([]byte(Marker{ProducerID: 1, Commit: true, Decision: 2}.Encode(3)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < HeaderBytes {
			return
		}
		b := Batch(bytes.Clone(data))
		b.seal()
		if _, err := Parse(b); err != nil {
			return
		}
		if m, ok := b.Marker(); ok {
			if again, _ := m.Encode(0).Marker(); again != m {
				t.Errorf("%+v came back as %+v", m, again)
			}
		}
		var want, got int
		kept, err := b.Filter(Compression{}, func(r Record) bool {
			if r.Offset%2 == 0 {
				want++
			}
			return r.Offset%2 == 0
		})
		if err != nil {
			return
		}
		if err := kept.Each(func(Record) bool { got++; return true }); err != nil || got != want {
			t.Errorf("kept %d records, and read back %d: %v", want, got, err)
		}
	})
}
