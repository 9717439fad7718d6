package log

import (
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
)

const defaultCacheFiles = 4096

var defaultCache = sync.OnceValue(func() *Cache { return NewCache(0) })

// Cache caps the descriptors and the address space of all logs that share it, by
// closing what has been idle longest. A View holds a mapping and no descriptor.
type Cache struct {
	files, mappings *pool
	// A log keeps its descriptor from a write to its sync, so that no write error is
	// lost. An Append that gets no place in unsynced syncs at once.
	unsynced *semaphore.Weighted
	// appending bounds the descriptors that Appends use meanwhile.
	appending *semaphore.Weighted
}

// NewCache returns a cache that keeps at most maxSegments descriptors and as
// many mappings. Zero sizes it by the process's limits, which suits only one
// cache in a process.
func NewCache(maxSegments int) *Cache {
	limits := capacity.Process()
	descriptors, mappings := limits.Files()/2, defaultCacheFiles
	if maxSegments > 0 {
		descriptors, mappings = min(descriptors, int64(maxSegments)), maxSegments
	}
	return &Cache{
		files:     newPool(int(min(descriptors, int64(mappings))), 0),
		mappings:  newPool(mappings, limits.Mappings()),
		unsynced:  semaphore.NewWeighted(descriptors),
		appending: semaphore.NewWeighted(max(descriptors/4, 1)),
	}
}

func (c *Cache) retire(s *segment) {
	c.files.retire(&s.fileSlot)
	c.mappings.retire(&s.dataSlot)
	c.mappings.retire(&s.indexSlot)
}

// releaseUnsynced takes a log's unsynced handle, or nil.
func (c *Cache) releaseUnsynced(h *handle) {
	if h != nil {
		c.files.release(h)
		c.unsynced.Release(1)
	}
}
