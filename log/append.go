package log

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// Data shorter than this is copied next to its header, which costs less
	// than two more vectors in the write.
	copyBytes = 2 << 10

	// Disk space is reserved ahead by an eighth of the log's size, within these bounds.
	minReserve = 64 << 10
	maxReserve = 16 << 20
)

// Append adds entries with one write and no sync. They are readable on return, and the log keeps no
// reference to them. After an error, such as a full disk, none was added, and unless it is
// ErrFailed the log is as before.
//
// Each Index and Offset must be at least the next one. A gap raises IntactIndex.
//
// An Append that starts a new segment first syncs the old one. An Append also syncs if too many
// logs in the process have unsynced entries, since each of those keeps a descriptor open.
func (l *Log) Append(entries []Entry) error { return l.append(entries, false) }

// AppendRewritten is Append for entries that may not be as they were first
// appended, such as those copied from a compacted log. It raises IntactIndex
// past them.
func (l *Log) AppendRewritten(entries []Entry) error { return l.append(entries, true) }

func (l *Log) append(entries []Entry, rewritten bool) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()

	l.mu.Lock()
	err := l.writableLocked()
	s, limits := l.last(), l.limits
	logBytes := l.sealedBytes + s.End.Position
	l.mu.Unlock()
	if err != nil || len(entries) == 0 {
		return err
	}
	size, err := measure(entries, &s.End)
	if err != nil {
		return err
	}
	if limits.reached(&s.End, size, entries[0].AppendedAt) {
		if s, err = l.roll(); err != nil {
			return err
		}
	}

	_ = l.cache.appending.Acquire(context.Background(), 1) // only the context could fail it
	defer l.cache.appending.Release(1)
	position := s.End.Position
	h, err := l.openData(s)
	if err != nil {
		return err
	}
	defer func() { l.cache.files.release(h) }()
	l.reserve(h.file, position, position+size, min(logBytes/8, maxReserve, limits.SegmentBytes-position-size))
	if err := writeEntries(h.file, entries, rewritten, l.seed(s.ID), position); err != nil {
		return errors.Join(err, l.undoWrite(h.file, position))
	}

	l.mu.Lock()
	switch {
	case l.unsynced != nil:
	case l.cache.unsynced.TryAcquire(1):
		l.unsynced, h = h, nil
	default:
		l.mu.Unlock()
		if err := l.syncFile(h.file); err != nil {
			return err
		}
		l.mu.Lock()
	}
	for i := range entries {
		s.add(&entries[i], rewritten)
	}
	l.mu.Unlock()
	return nil
}

// syncFile syncs f under syncMu, since the kernel reports a write error to only one of two
// concurrent syncs.
func (l *Log) syncFile(f vfs.File) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := f.Sync(); err != nil {
		return l.fail(err)
	}
	return nil
}

// measure checks that entries may follow end, and returns their stored size.
func measure(entries []Entry, end *point) (size int64, err error) {
	index, offset := end.NextIndex, end.NextOffset
	for i := range entries {
		e := &entries[i]
		if err := e.check(index, offset); err != nil {
			return 0, err
		}
		index, offset = e.Index+1, e.nextOffset()
		size += e.storedBytes()
	}
	return size, nil
}

// reached reports whether a segment should be sealed before it takes size more bytes.
func (l Limits) reached(end *point, size, now int64) bool {
	return end.Position > 0 && (end.Position+size > l.SegmentBytes ||
		end.FirstAppendedAt != 0 && now-end.FirstAppendedAt >= int64(l.SegmentAge))
}

// reserve keeps the last segment in few extents when many logs grow at once.
func (l *Log) reserve(f vfs.File, from, to, ahead int64) {
	if to > l.reserved && ahead >= minReserve && (l.scarce == nil || !l.scarce()) {
		l.reserved = to + ahead
		f.Reserve(from, l.reserved-from)
	}
}

// trimReserve gives back the space reserved after the last segment. The caller
// holds appendMu and manifestMu.
func (l *Log) trimReserve() {
	s := l.last()
	if l.reserved > s.End.Position {
		if h, err := l.openData(s); err == nil {
			_ = h.file.Truncate(s.End.Position) // at worst the space stays taken
			l.cache.files.release(h)
		}
	}
	l.reserved = 0
}

// undoWrite durably removes what a failed write left after position, lest a
// crash bring back entries that were refused.
func (l *Log) undoWrite(f vfs.File, position int64) error {
	if size, err := f.Size(); err == nil && size <= position {
		return nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.reserved = 0
	err := f.Truncate(position)
	if err == nil {
		err = f.Sync()
	}
	if err != nil {
		return l.fail(err)
	}
	return nil
}

// writeBuffers are pooled rather than kept by each log, since most logs are idle.
type writeBuffers struct {
	copied  []byte
	vectors [][]byte
}

var writePool = sync.Pool{New: func() any { return new(writeBuffers) }}

func writeEntries(f vfs.File, entries []Entry, rewritten bool, seed uint32, position int64) error {
	need := 0
	for i := range entries {
		need += headerBytes
		if n := len(entries[i].Data); n < copyBytes {
			need += n
		}
	}
	w := writePool.Get().(*writeBuffers)
	w.copied = slices.Grow(w.copied, need)

	run, at := w.copied, position
	for i := range entries {
		e := &entries[i]
		run = appendHeader(run, e, rewritten, seed, at)
		at += e.storedBytes()
		if len(e.Data) < copyBytes {
			run = append(run, e.Data...)
		} else {
			w.vectors = append(w.vectors, run, e.Data)
			run = run[len(run):]
		}
	}
	if len(run) > 0 {
		w.vectors = append(w.vectors, run)
	}
	err := f.WritevAt(w.vectors, position)

	clear(w.vectors)
	w.vectors = w.vectors[:0]
	writePool.Put(w)
	return err
}
