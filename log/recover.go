package log

import (
	"errors"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// Open checks at least this much of the last segment's synced entries.
	recheckBytes = 1 << 20

	redoChunk = 256 << 10
)

// recoverTail finds where the last segment ends: at its first bad entry, unless
// that is known to have been synced. It returns the position up to which that
// is known.
func (l *Log) recoverTail() (synced int64, err error) {
	s := l.last()
	l.synced = s.FirstIndex
	if l.mark.Segment == s.ID {
		synced, l.synced = l.mark.Position, l.mark.NextIndex
	}
	// An index that cannot be read is as good as an empty one.
	index, _ := vfs.ReadFile(l.fs, l.path(fileName(s.ID, indexSuffix)))
	if p := lastPoint(index, l.seed(s.ID)); p.Position > synced {
		synced, l.synced = p.Position, p.NextIndex
	}
	size, err := l.dataSize(s.ID)
	if err != nil {
		return 0, err
	}
	if size < synced {
		return 0, l.cutOff(s.ID, size, synced)
	}
	saved := s.resume(index, l.seed(s.ID), synced-recheckBytes)

	err = l.scan(s, s.End.Position, size, func(scan *scanner) error {
		for scan.next() && scan.follows(&s.End) && scan.checkData() {
			s.add(&scan.entry.Entry, scan.entry.rewritten)
		}
		if s.End.Position >= synced && errors.Is(scan.err, ErrDamaged) {
			return nil // a torn tail
		}
		return scan.err
	})
	s.unsaved = int(max(0, s.Points-saved))
	l.durable.NextIndex = l.synced
	return synced, err
}

// lastPoint returns the last valid point of an index. Points are saved only after a sync, so like
// the mark it proves that the entries before it were durable.
func lastPoint(index []byte, seed uint32) point {
	for n := int64(len(index)/pointBytes) - 1; n >= 0; n-- {
		if p, ok := decodePoint(index, n, seed); ok {
			return p
		}
	}
	return point{}
}

// resume moves an empty segment's end to the last point at or before limit in
// the sound beginning of its index, and returns the length of that beginning.
func (s *segment) resume(index []byte, seed uint32, limit int64) (sound int64) {
	for ; ; sound++ {
		p, ok := decodePoint(index, sound, seed)
		if !ok {
			return sound
		}
		if p.Position <= limit {
			s.End, s.Points = p, sound+1
		}
	}
}

// secureTail makes the recovered end of the last segment the durable end of its
// file, so that nothing of a torn tail can reappear behind later entries.
func (l *Log) secureTail(synced int64) error {
	s := l.last()
	h, err := l.openData(s)
	if err != nil {
		return err
	}
	defer l.cache.files.release(h)
	if err := h.file.Truncate(s.End.Position); err != nil {
		return err
	}
	if err := rewriteInPlace(h.file, synced, s.End.Position); err != nil && !vfs.NoSpace(err) {
		return err
	}
	if err := h.file.Sync(); err != nil {
		return err
	}
	l.synced, l.durable = s.End.NextIndex, s.End
	if l.mark.Segment != s.ID || l.mark.Position != s.End.Position {
		if err := l.markSynced(s.ID, &s.End); err != nil {
			return err
		}
	}
	l.saveIndex(s, true)
	s.recent = append([]point(nil), s.recent[max(0, len(s.recent)-recentPoints):]...)
	return nil
}

// rewriteInPlace writes a range of a file over itself. After a failed sync, the kernel may
// serve pages that never reached the disk, and no later sync would write them.
func rewriteInPlace(f vfs.File, from, to int64) error {
	buf := make([]byte, min(to-from, redoChunk))
	for ; from < to; from += int64(len(buf)) {
		buf = buf[:min(to-from, redoChunk)]
		if _, err := f.ReadAt(buf, from); err != nil {
			return err
		}
		if _, err := f.WriteAt(buf, from); err != nil {
			return err
		}
	}
	return nil
}
