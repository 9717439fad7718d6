package log

import (
	"slices"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Evict asks the kernel to drop part of the log from the page cache: the given number of bytes,
// which end keep bytes before the log's end. It is a hint. Unsynced data stays, and a later read
// finds the rest on disk.
func (l *Log) Evict(keep, bytes int64) {
	type stretch struct {
		segment  *segment
		from, to int64
	}
	var stretches []stretch
	l.mu.Lock()
	for _, s := range slices.Backward(l.segments) {
		if keep+bytes <= 0 {
			break
		}
		if size := s.End.Position; keep < size {
			stretches = append(stretches, stretch{s, max(0, size-keep-bytes), min(size, size-keep)})
		}
		keep -= s.End.Position
	}
	l.mu.Unlock()
	for _, s := range stretches {
		h, err := l.openData(s.segment)
		if err != nil {
			continue
		}
		var data vfs.Mapping
		mapped := l.cache.mappings.get(&s.segment.dataSlot, 0)
		if mapped != nil {
			data = mapped.data
		}
		h.file.Evict(data, s.from, s.to)
		l.cache.mappings.release(mapped)
		l.cache.files.release(h)
	}
}
