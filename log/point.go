package log

import "math"

const (
	// A segment gets an index point after this many bytes or entries, which
	// therefore bound the scan that follows a lookup.
	pointGapBytes   = 32 << 10
	pointGapEntries = 32

	pointBytes = 64
)

// point sums up the entries of a segment that lie before Position. A search can
// skip to any point, and recovery can resume from one.
type point struct {
	Position        int64
	NextIndex       uint64
	NextOffset      int64
	MaxTime         int64 // among entries that take offsets; -1 for none
	FirstAppendedAt int64 // the first that is not 0
	LastAppendedAt  int64 // the greatest
	IntactIndex     uint64
}

// skipTo moves the point over any gap before index and offset.
func (p *point) skipTo(index uint64, offset int64) {
	if index != p.NextIndex || offset != p.NextOffset {
		p.NextIndex, p.NextOffset, p.IntactIndex = index, offset, index
	}
}

// pass moves the point over e.
func (p *point) pass(e *Entry, rewritten bool) {
	p.skipTo(e.Index, e.Offset)
	p.Position += e.storedBytes()
	p.NextIndex, p.NextOffset = e.Index+1, e.nextOffset()
	if e.Count > 0 {
		p.MaxTime = max(p.MaxTime, e.Time)
	}
	if p.FirstAppendedAt == 0 {
		p.FirstAppendedAt = e.AppendedAt
	}
	p.LastAppendedAt = max(p.LastAppendedAt, e.AppendedAt)
	if rewritten {
		p.IntactIndex = p.NextIndex
	}
}

// appendPoints encodes points, the first of which is number first in its index.
func appendPoints(buf []byte, points []point, first int64, seed uint32) []byte {
	for i := range points {
		buf = appendPlaced(buf, seed, (first+int64(i))*pointBytes, &points[i])
	}
	return buf
}

// decodePoint returns point number n of an index file, if it is there and sound. Every search
// calls it many times, so it does without reflection.
func decodePoint(index []byte, n int64, seed uint32) (point, bool) {
	if (n+1)*pointBytes > int64(len(index)) {
		return point{}, false
	}
	b := index[n*pointBytes:][:pointBytes]
	if le.Uint32(b) != placedChecksum(seed, n*pointBytes, b[4:]) || le.Uint32(b[4:]) != formatVersion {
		return point{}, false
	}
	p := point{
		Position:        int64(le.Uint64(b[8:])),
		NextIndex:       le.Uint64(b[16:]),
		NextOffset:      int64(le.Uint64(b[24:])),
		MaxTime:         int64(le.Uint64(b[32:])),
		FirstAppendedAt: int64(le.Uint64(b[40:])),
		LastAppendedAt:  int64(le.Uint64(b[48:])),
		IntactIndex:     le.Uint64(b[56:]),
	}
	return p, p.Position > 0
}

// query describes the first entry that a search wants.
type query struct {
	index      uint64 // at this index or later
	offset     int64  // ending after this offset
	time       int64  // with at least this Time
	appendedAt int64  // appended after this
}

// fromIndex returns a query with no other condition.
func fromIndex(index uint64) query {
	return query{index: index, offset: math.MinInt64, time: math.MinInt64, appendedAt: math.MinInt64}
}

// beyond reports whether the wanted entry lies past p by index or offset. Along
// a whole log, it is true up to some point and false from there on.
func (q *query) beyond(p *point) bool { return p.NextIndex <= q.index || p.NextOffset <= q.offset }

// skips reports whether nothing that p sums up is wanted. Along one segment, it
// is true up to some point and false from there on.
func (q *query) skips(p *point) bool {
	return q.beyond(p) || p.MaxTime < q.time || p.LastAppendedAt <= q.appendedAt
}
