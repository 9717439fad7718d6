package log

import (
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	// A Scratch leaves free a segment, for a rewrite's output, and scratchMargin more.
	// It looks at the disk again after each scratchStep.
	scratchMargin = 64 << 20
	scratchStep   = 4 << 20
)

// ErrScratch marks any failure of a Scratch. It says nothing about the log.
var ErrScratch = errors.New("scratch file")

// Scratch is a file without a name on a log's disk, for work that does not fit in
// memory. It is never synced, and is not safe for concurrent use.
type Scratch struct {
	log           *Log
	file          vfs.File
	size, allowed int64
}

// Block is where a Scratch has put some data.
type Block struct {
	position    int64
	length, sum uint32
}

// NewScratch returns an empty Scratch, whose space comes back when it is closed.
func (l *Log) NewScratch() (*Scratch, error) {
	l.manifestMu.Lock()
	defer l.manifestMu.Unlock()
	if err := l.writable(); err != nil {
		return nil, err
	}
	// It is named like a segment, so that Open deletes what a crash leaves.
	s, f, err := l.createSegment(0, 0)
	if err != nil {
		return nil, scratchError(err)
	}
	if err := l.fs.RemoveAll(l.path(fileName(s.ID, dataSuffix))); err != nil {
		return nil, scratchError(errors.Join(err, f.Close()))
	}
	return &Scratch{log: l, file: f}, nil
}

// Put stores data, unless that would bring the disk close to full.
func (s *Scratch) Put(data []byte) (Block, error) {
	b, end := Block{s.size, uint32(len(data)), Checksum(data)}, s.size+int64(len(data))
	if end > s.allowed {
		s.log.mu.Lock()
		needed := s.log.limits.SegmentBytes + scratchMargin
		s.log.mu.Unlock()
		free, err := s.log.fs.Free(s.log.dir)
		if err == nil && free < needed {
			err = fmt.Errorf("the disk has %d bytes free, and must keep %d", free, needed)
		}
		if err != nil {
			return Block{}, scratchError(err)
		}
		s.allowed = end + scratchStep
	}
	if _, err := s.file.WriteAt(data, s.size); err != nil {
		return Block{}, scratchError(err)
	}
	s.size = end
	return b, nil
}

// Get returns the data of a block, in buf if that has room.
func (s *Scratch) Get(b Block, buf []byte) ([]byte, error) {
	buf = append(buf[:0], make([]byte, b.length)...)
	if _, err := s.file.ReadAt(buf, b.position); err != nil {
		return nil, scratchError(err)
	}
	if Checksum(buf) != b.sum {
		return nil, scratchError(fmt.Errorf("wrong bytes at position %d", b.position))
	}
	return buf, nil
}

// Close discards the data.
func (s *Scratch) Close() {
	_ = s.file.Close() // a write that failed late no longer matters
}

func scratchError(cause error) error { return fmt.Errorf("%w: %w", ErrScratch, cause) }
