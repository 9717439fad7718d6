package log

import "github.com/raftwood/raftwood/internal/storage/vfs"

const (
	builderBuffer = 1 << 20
	// A builder syncs as it goes, since one large sync would hold up the small
	// ones of live logs on the same disk.
	builderSyncBytes = 8 << 20
)

// builder writes a whole segment that is not yet part of its log.
type builder struct {
	log     *Log
	segment *segment
	file    vfs.File
	buf     []byte
	written int64
	synced  int64
}

func (l *Log) newBuilder(index uint64, offset int64) (*builder, error) {
	s, f, err := l.createSegment(index, offset)
	if err != nil {
		return nil, err
	}
	return &builder{log: l, segment: s, file: f}, nil
}

func (b *builder) add(e *storedEntry) error {
	s := b.segment
	if err := e.check(s.End.NextIndex, s.End.NextOffset); err != nil {
		return err
	}
	b.buf = appendHeader(b.buf, &e.Entry, e.rewritten, b.log.seed(s.ID), s.End.Position)
	b.buf = append(b.buf, e.Data...)
	s.add(&e.Entry, e.rewritten)
	if len(b.buf) < builderBuffer {
		return nil
	}
	if err := b.flush(); err != nil || b.written-b.synced < builderSyncBytes {
		return err
	}
	b.synced = b.written
	return b.file.Sync()
}

func (b *builder) flush() error {
	n, err := b.file.WriteAt(b.buf, b.written)
	b.written += int64(n)
	b.buf = b.buf[:0]
	return err
}

// finish extends the segment's range of indexes, offsets and append times to that of the segments
// that it replaces, and makes it durable.
func (b *builder) finish(firstAppendedAt int64, end *point) error {
	s := b.segment
	s.End.skipTo(end.NextIndex, end.NextOffset)
	if firstAppendedAt != 0 {
		s.End.FirstAppendedAt = firstAppendedAt
	}
	s.End.LastAppendedAt = max(s.End.LastAppendedAt, end.LastAppendedAt)
	if err := b.flush(); err != nil {
		return err
	}
	if err := b.log.writeIndex(s.ID, s.recent, 0); err != nil {
		return err
	}
	s.recent, s.unsaved = nil, 0
	return b.file.Sync()
}
