package batch

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
)

// indexStride is how many records share one mark of an Index.
const indexStride = 16

// Index finds single records of a batch without reading those before them.
type Index struct {
	batch   Batch
	records []byte
	marks   []indexMark
}

type indexMark struct{ offsetDelta, position int32 }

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
	x := &Index{batch: b, records: records}
	c := b.cursor(records)
	var r Record
	for c.next(&r) {
		if (c.read-1)%indexStride == 0 {
			x.marks = append(x.marks, indexMark{int32(r.Offset - c.baseOffset), int32(len(records) - len(c.rest) - len(r.encoded))})
		}
	}
	return x, c.err()
}

// Record returns the record at an offset, valid for as long as the batch is.
func (x *Index) Record(offset int64) (r Record, ok bool) {
	for c := x.near(offset); c.next(&r) && r.Offset <= offset; {
		if r.Offset == offset {
			return r, true
		}
	}
	return Record{}, false
}

// near returns a cursor a few records before an offset.
func (x *Index) near(offset int64) cursor {
	i, exact := slices.BinarySearchFunc(x.marks, offset-x.batch.BaseOffset(), func(m indexMark, delta int64) int {
		return cmp.Compare(int64(m.offsetDelta), delta)
	})
	if !exact {
		i--
	}
	if i < 0 {
		return x.batch.cursor(x.records)
	}
	return x.batch.cursor(x.records[x.marks[i].position:])
}

// Excerpt returns an uncompressed batch of the records in ascending spans of
// offsets. Like a compacted batch, it keeps the whole range.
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
	b, _ := assemble(x.batch, None, kept, count, x.batch.MaxTime()) // only compression can fail
	return b
}

// HeapBytes is the memory that the index owns.
func (x *Index) HeapBytes() int {
	if x.batch.Codec() == None {
		return 8 * cap(x.marks)
	}
	return 8*cap(x.marks) + len(x.records)
}
