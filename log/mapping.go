package log

import (
	"errors"
	"os"
	"syscall"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	minDataMapping  = 16 << 20
	minIndexMapping = 1 << 20
	// windowBytes is how much of a segment is mapped at a time, unless an entry is
	// larger, when the whole does not fit the address space.
	windowBytes = 1 << 20
)

// mappingBytes leaves a file room to grow, which costs only address space.
func (c *fileCache) mappingBytes(size, least int64) int64 {
	if c.mappings.maxBytes == capacity.Unlimited {
		return max(4*size, least)
	}
	return size + max(size/4, 64<<10)
}

// mapFile keeps no descriptor.
func (l *Log) mapFile(name string, pos, length int64) (*handle, error) {
	f, err := l.openExisting(name)
	if err != nil {
		return nil, err
	}
	var data vfs.Mapping
	data, err = f.MapAt(pos, int(length))
	return &handle{data: data}, errors.Join(err, f.Close())
}

// mapWhole returns a handle that maps at least the first size bytes of a file, and that
// the slot keeps. It returns none, and no error, if the address space is too small.
func (l *Log) mapWhole(s *slot, id uint64, suffix string, size, least int64) (*handle, error) {
	pool := l.cache.mappings
	if h := pool.get(s, size); h != nil {
		return h, nil
	}
	length := l.cache.mappingBytes(size, least)
	if !pool.charge(length) {
		return nil, nil
	}
	h, err := l.mapFile(fileName(id, suffix), 0, length)
	if h != nil && h.data != nil {
		h.charged = &pool.mapped
	} else {
		pool.mapped.Add(-length)
	}
	if errors.Is(err, syscall.ENOMEM) {
		h.close()
		return nil, nil
	}
	return pool.put(s, h, err, true)
}

// mapWindow maps a range of a file for the caller alone. The mapping starts at base.
func (l *Log) mapWindow(s *slot, id uint64, suffix string, from, to int64) (h *handle, base int64, err error) {
	pool := l.cache.mappings
	base = from &^ int64(os.Getpagesize()-1)
	for {
		if h, err = l.mapFile(fileName(id, suffix), base, to-base); !errors.Is(err, syscall.ENOMEM) || !pool.closeOldest() {
			h, err = pool.put(s, h, err, false)
			return h, base, err
		}
	}
}
