package batch

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"
	"iter"
	"slices"
)

// A stretch of an Index holds at most this much, unless it is a single record.
const (
	stretchRecords = 16
	stretchBytes   = 4 << 10
)

var errChanged = errors.New("the batch's bytes have changed since it was checked")

// Index finds single records of a batch without reading those before them.
type Index struct {
	batch     Batch // a copy of the header alone
	records   []byte
	stretches []stretch
}

// stretch is some records in a row, which end where the next stretch begins.
type stretch struct {
	offsetDelta, position int32
	sum                   uint32
}

// Index reads the batch once. The result borrows b, and owns the records if
// they were compressed.
func (b Batch) Index() (*Index, error) {
	records, held, err := b.expand()
	if err != nil {
		return nil, err
	}
	if held != nil {
		records = bytes.Clone(records)
		held.release()
	}
	x := &Index{batch: bytes.Clone(b[:HeaderBytes]), records: records}
	c := x.batch.cursor(records)
	var r Record
	for start, count := 0, 0; c.next(&r); count++ {
		if end := len(records) - len(c.rest); count%stretchRecords == 0 || end-start > stretchBytes {
			start, count = end-len(r.encoded), 0
			x.stretches = append(x.stretches, stretch{offsetDelta: int32(r.Offset - c.baseOffset), position: int32(start)})
		}
	}
	for i := range x.stretches {
		x.stretches[i].sum = crc32.Checksum(x.bytesOf(i), castagnoli)
	}
	return x, c.err()
}

func (x *Index) bytesOf(i int) []byte {
	if i+1 == len(x.stretches) {
		return x.records[x.stretches[i].position:]
	}
	return x.records[x.stretches[i].position:x.stretches[i+1].position]
}

// Record copies the record at an offset into scratch. It fails if the bytes are
// not those that were indexed, as a mapped file's may not be.
func (x *Index) Record(offset int64, scratch *[]byte) (r Record, ok bool, err error) {
	i := x.stretchAt(offset)
	if i < 0 {
		return Record{}, false, nil
	}
	*scratch = append((*scratch)[:0], x.bytesOf(i)...)
	if crc32.Checksum(*scratch, castagnoli) != x.stretches[i].sum {
		return Record{}, false, errChanged
	}
	for c := x.batch.cursor(*scratch); c.next(&r) && r.Offset <= offset; {
		if r.Offset == offset {
			return r, true, nil
		}
	}
	return Record{}, false, nil
}

// stretchAt returns the last stretch that begins at or before an offset, or -1.
func (x *Index) stretchAt(offset int64) int {
	i, exact := slices.BinarySearchFunc(x.stretches, offset-x.batch.BaseOffset(), func(s stretch, delta int64) int {
		return cmp.Compare(int64(s.offsetDelta), delta)
	})
	if !exact {
		i--
	}
	return i
}

// near returns a cursor a few records before an offset.
func (x *Index) near(offset int64) cursor {
	if i := x.stretchAt(offset); i >= 0 {
		return x.batch.cursor(x.records[x.stretches[i].position:])
	}
	return x.batch.cursor(x.records)
}

// Excerpt returns an uncompressed batch of the records in ascending spans of
// offsets. Like a compacted batch, it keeps the whole range. It checks nothing,
// so the indexed batch must not be a mapping.
func (x *Index) Excerpt(spans iter.Seq2[int64, int64]) Batch {
	var (
		kept  []byte
		count int32
		r     Record
	)
	for first, last := range spans {
		for c := x.near(first); c.next(&r) && r.Offset <= last; {
			if r.Offset >= first {
				kept, count = append(kept, r.encoded...), count+1
			}
		}
	}
	b, _ := assemble(x.batch, Compression{}, kept, count, x.batch.MaxTime()) // only compression can fail
	return b
}

// HeapBytes is the memory that the index owns.
func (x *Index) HeapBytes() int {
	owned := len(x.batch) + 12*cap(x.stretches)
	if x.batch.Codec() == None {
		return owned
	}
	return owned + len(x.records)
}
