package log

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
)

// maxViewEntries bounds the memory of a View when entries have little or no data.
const maxViewEntries = 16 << 10

// View holds the result of a read. The zero value is ready, and a View may be
// reused: a read first releases whatever it holds. It must not be copied while
// it holds entries.
//
// Each entry's Data stays valid until Release, whatever happens to the log
// meanwhile. It points into a read-only mapping, so damage to the file shows in
// it even after the read's check.
type View struct {
	Entries []Entry
	// Copy makes reads copy the data and check the copy, which no later damage
	// reaches. It is for callers that build something lasting on the data.
	Copy bool
	// Rationed limits the memory of large copies: a read waits while rationed views hold too much
	// of the process's memory. To avoid deadlock, the caller must not start another rationed read
	// before Release.
	Rationed bool
	// Unchecked makes reads check only the entries' headers. It is for callers that pass the data on,
	// with its Sum, to someone who checks it. They must guard against a fault in unreadable data.
	Unchecked bool

	cache  *fileCache
	handle *handle
	copies *[]byte
	ration int64
	huge   capacity.Huge
}

// maxPooledCopy keeps a rare huge entry from pinning its size in memory.
const maxPooledCopy = 4 << 20

var copyPool = sync.Pool{New: func() any { return new([]byte) }}

var (
	rationBytes = sync.OnceValue(func() int64 { return capacity.Process().Buffers(512 << 20) })
	rations     = sync.OnceValue(func() *semaphore.Weighted { return semaphore.NewWeighted(rationBytes()) })
)

func (v *View) copyOf(data []byte) []byte {
	if v.Rationed && v.ration == 0 && len(data) > maxPooledCopy {
		v.ration = min(int64(len(data)), rationBytes())
		_ = rations().Acquire(context.Background(), v.ration) // only the context could fail it
	}
	if v.Rationed && v.huge == nil && len(data) > capacity.HugeBytes {
		var err error
		if v.huge, err = capacity.NewHuge(len(data)); err == nil {
			copy(v.huge, data)
			return v.huge
		}
	}
	if v.copies == nil {
		v.copies = copyPool.Get().(*[]byte)
		*v.copies = (*v.copies)[:0]
	}
	start := len(*v.copies)
	*v.copies = append(*v.copies, data...)
	return slices.Clip((*v.copies)[start:])
}

// Release empties the view. Its entries' Data must not be touched afterwards.
func (v *View) Release() {
	clear(v.Entries)
	v.Entries = v.Entries[:0]
	if v.handle != nil {
		v.cache.mappings.release(v.handle)
		v.cache, v.handle = nil, nil
	}
	if v.copies != nil && cap(*v.copies) <= maxPooledCopy {
		copyPool.Put(v.copies)
	}
	v.huge.Free()
	v.copies, v.huge = nil, nil
	if v.ration > 0 {
		rations().Release(v.ration)
		v.ration = 0
	}
}

// ReadIndex fills v with entries for which from <= Index < to, in order, with at
// most maxBytes of Data in all. It gives at least one if any exists, however
// large, but may stop early. It checks all that it returns, unless v is Unchecked.
// After an error v is empty.
func (l *Log) ReadIndex(v *View, from, to uint64, maxBytes int) error {
	return l.read(v, fromIndex(from), maxBytes, func(e *Entry) verdict {
		switch {
		case e.Index >= to:
			return stop
		case e.Index < from:
			return skip
		case e.Index == to-1:
			return takeLast
		}
		return take
	})
}

// ReadOffset is ReadIndex for the entries that take any offset in [from, to).
func (l *Log) ReadOffset(v *View, from, to int64, maxBytes int) error {
	q := fromIndex(0)
	q.offset = from
	return l.read(v, q, maxBytes, func(e *Entry) verdict {
		switch {
		case e.Offset >= to:
			return stop
		case e.Count == 0 || e.nextOffset() <= from:
			return skip
		case e.nextOffset() >= to:
			return takeLast
		}
		return take
	})
}

// FindTime returns the Offset of the first entry that takes an offset at or
// after from, and whose Time is at least ms.
func (l *Log) FindTime(ms, from int64) (offset int64, ok bool, err error) {
	q := fromIndex(0)
	q.offset, q.time = from, ms
	return l.find(q, func(e *Entry) bool { return e.Count > 0 && e.nextOffset() > from && e.Time >= ms })
}

// FindAppendedAt returns the Offset of the first entry appended after ns, or the
// log's next offset if there is none.
func (l *Log) FindAppendedAt(ns int64) (offset int64, err error) {
	// Taken first, so that it covers no entry which the search did not see.
	next := l.Bounds().NextOffset
	q := fromIndex(0)
	q.appendedAt = ns
	offset, ok, err := l.find(q, func(e *Entry) bool { return e.AppendedAt > ns })
	if err == nil && !ok {
		return next, nil
	}
	return offset, err
}

// verdict is what a read does with an entry.
type verdict uint8

const (
	skip verdict = iota
	take
	takeLast
	stop
)

func (l *Log) read(v *View, q query, maxBytes int, judge func(*Entry) verdict) error {
	v.Release()
	h, err := l.search(q, func(s *scanner) (done bool) {
		for room := maxBytes; len(v.Entries) < maxViewEntries && s.next(); {
			e := &s.entry.Entry
			verdict := judge(e)
			if verdict == skip {
				continue
			}
			if verdict == stop || len(e.Data) > room && len(v.Entries) > 0 {
				return true
			}
			if s.loadData(); v.Copy {
				e.Data = v.copyOf(e.Data)
			}
			if !v.Unchecked && !s.checkData() {
				return true
			}
			v.Entries = append(v.Entries, *e)
			room -= len(e.Data)
			s.pinned = true
			if verdict == takeLast {
				return true
			}
		}
		return len(v.Entries) > 0
	})
	v.cache, v.handle = l.cache, h
	if err != nil || len(v.Entries) == 0 {
		v.Release()
	}
	return err
}

func (l *Log) find(q query, match func(*Entry) bool) (offset int64, ok bool, err error) {
	h, err := l.search(q, func(s *scanner) (done bool) {
		for s.next() {
			if match(&s.entry.Entry) {
				offset, ok = s.entry.Offset, true
				break
			}
		}
		return ok
	})
	l.cache.mappings.release(h)
	return offset, ok, err
}

// search gives visit a scanner for each segment that may hold what q wants,
// placed shortly before that, until visit is done. It then returns a reference
// to that segment's mapping.
func (l *Log) search(q query, visit func(*scanner) (done bool)) (*handle, error) {
	var found *handle
	for {
		p, err := l.locate(&q)
		if err == nil && p.segment != nil {
			err = l.scan(p.segment, p.start.Position, p.end.Position, func(s *scanner) error {
				if p.last {
					s.warm = s.end - warmBytes
				}
				if visit(s) && s.err == nil {
					found, s.handle = s.handle, nil
				}
				return s.err
			})
		}
		if err == errRetired {
			continue
		}
		if err != nil || found != nil || p.segment == nil || p.last {
			return found, err
		}
		q.index = p.end.NextIndex
	}
}
