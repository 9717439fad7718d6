package log

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Create makes an empty log whose first entry will have this index and offset.
// It is durable on return. If the folder holds a log already, even a damaged
// one, the error is fs.ErrExist.
func Create(cfg Config, index uint64, offset int64) (*Log, error) {
	if cfg.ReadOnly {
		return nil, errReadOnly
	}
	if offset < 0 {
		return nil, fmt.Errorf("a log cannot start at the negative offset %d", offset)
	}
	l := newLog(cfg)
	if err := vfs.MkdirAll(l.fs, l.dir); err != nil {
		return nil, err
	}
	names, err := l.fs.ReadDir(l.dir)
	if err != nil {
		return nil, err
	}
	used, err := l.usedBefore(names)
	if err != nil {
		return nil, err
	}
	if used || slices.Contains(names, manifestName) {
		return nil, fmt.Errorf("%s holds a log: %w", l.dir, fs.ErrExist)
	}

	l.salt, l.nextID, l.synced = rand.Uint32(), firstID, index
	s, f, err := l.createSegment(index, offset)
	if err != nil {
		return nil, err
	}
	l.mark = mark{Segment: s.ID, NextIndex: index, Head: index}
	if err := errors.Join(f.Close(), l.createMark()); err != nil {
		return nil, err
	}
	if err := l.commit(nil, s, s); err != nil {
		return nil, err
	}
	l.setSegments([]*segment{s})
	l.durable = s.End
	return l, nil
}

// usedBefore reports whether a folder holds more than an interrupted Create can leave. If so, a
// missing manifest has been lost, and the folder must not be reused.
func (l *Log) usedBefore(names []string) (bool, error) {
	for _, name := range names {
		if id, ok := parseFileName(name, dataSuffix); ok {
			size, err := l.dataSize(id)
			if err != nil || id != firstID || size > 0 {
				return true, err
			}
		}
	}
	return false, nil
}
