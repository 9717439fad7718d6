package delayq

import (
	"math/bits"
	"slices"
	"sort"
)

// heldRecords is a sparse bitmap of the offsets whose records are held, that is, must stay on disk,
// and of those among them that can still be cancelled.
type heldRecords struct {
	rows      []row // by base
	emptyRows int
	held      int64
	end       int64 // after the last offset applied
}

// row has a bit for each of 64 offsets.
type row struct {
	base              int64
	held, cancellable uint64
}

const rowOffsets = 64

func bitOf(offset int64) uint64 { return 1 << (offset & (rowOffsets - 1)) }

// from returns the index of the first row that reaches an offset.
func (l *heldRecords) from(offset int64) int {
	return sort.Search(len(l.rows), func(i int) bool { return l.rows[i].base+rowOffsets > offset })
}

// find returns the row of a held offset, or nil.
func (l *heldRecords) find(offset int64) *row {
	if i := l.from(offset); i < len(l.rows) && l.rows[i].base <= offset && l.rows[i].held&bitOf(offset) != 0 {
		return &l.rows[i]
	}
	return nil
}

// hold adds a cancellable record. Its offset must be above all earlier ones.
func (l *heldRecords) hold(offset int64) {
	if base := offset - offset%rowOffsets; len(l.rows) == 0 || l.rows[len(l.rows)-1].base != base {
		l.rows = append(l.rows, row{base: base})
	} else if l.rows[len(l.rows)-1].held == 0 {
		l.emptyRows--
	}
	r := &l.rows[len(l.rows)-1]
	r.held |= bitOf(offset)
	r.cancellable |= bitOf(offset)
	l.held++
}

func (l *heldRecords) isCancellable(offset int64) bool {
	r := l.find(offset)
	return r != nil && r.cancellable&bitOf(offset) != 0
}

// claim makes a record no longer cancellable. It returns true only to the first caller, which is
// how a cancel and a seal exclude each other.
func (l *heldRecords) claim(offset int64) bool {
	r := l.find(offset)
	if r == nil || r.cancellable&bitOf(offset) == 0 {
		return false
	}
	r.cancellable &^= bitOf(offset)
	return true
}

// free forgets a record, if it is held.
func (l *heldRecords) free(offset int64) {
	r := l.find(offset)
	if r == nil {
		return
	}
	r.held &^= bitOf(offset)
	r.cancellable &= r.held
	l.held--
	if r.held != 0 {
		return
	}
	if l.emptyRows++; l.emptyRows > len(l.rows)/4 {
		l.rows, l.emptyRows = slices.Clone(slices.DeleteFunc(l.rows, func(r row) bool { return r.held == 0 })), 0
	}
}

func (l *heldRecords) clone() *heldRecords {
	c := *l
	c.rows = slices.Clone(l.rows)
	return &c
}

// firstFrom returns the least held offset that is not below from, or the end.
func (l *heldRecords) firstFrom(from int64) int64 {
	for _, r := range l.rows[l.from(from):] {
		held := r.held
		if from > r.base {
			held &^= bitOf(from) - 1
		}
		if held != 0 {
			return r.base + int64(bits.TrailingZeros64(held))
		}
	}
	return l.end
}

// End, First and Count implement partition.Needed.

func (l *heldRecords) End() int64 { return l.end }

func (l *heldRecords) First() int64 { return l.firstFrom(0) }

func (l *heldRecords) Count(from, to int64) (n int64) {
	for _, r := range l.rows[l.from(from):] {
		if r.base >= to {
			break
		}
		held := r.held
		if from > r.base {
			held &^= bitOf(from) - 1
		}
		if to < r.base+rowOffsets {
			held &= bitOf(to) - 1
		}
		n += int64(bits.OnesCount64(held))
	}
	return n
}
