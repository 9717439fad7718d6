package log

import (
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
)

const defaultCacheFiles = 4096

var defaultCache = sync.OnceValue(func() *fileCache { return newFileCache(0) })

// fileCache caps the descriptors and the address space of all logs that share it, by
// closing what has been idle longest. A View holds a mapping and no descriptor.
type fileCache struct {
	files, mappings *pool
	// A log keeps its descriptor from a write to its sync, so that no write error is
	// lost. An Append that cannot acquire unsynced syncs at once.
	unsynced *semaphore.Weighted
	// appending bounds the descriptors that Appends use meanwhile.
	appending *semaphore.Weighted
}

// newFileCache returns a cache that keeps at most maxSegments descriptors and as
// many mappings. Zero sizes it by the process's limits, which suits only one
// cache in a process.
func newFileCache(maxSegments int) *fileCache {
	limits := capacity.Process()
	descriptors, mappings := limits.Files()/2, defaultCacheFiles
	if maxSegments > 0 {
		descriptors, mappings = min(descriptors, int64(maxSegments)), maxSegments
	}
	return &fileCache{
		files:     newPool(int(min(descriptors, int64(mappings))), 0),
		mappings:  newPool(mappings, limits.Mappings()),
		unsynced:  semaphore.NewWeighted(descriptors),
		appending: semaphore.NewWeighted(max(descriptors/4, 1)),
	}
}

func (c *fileCache) retire(s *segment) {
	c.files.retire(&s.fileSlot)
	c.mappings.retire(&s.dataSlot)
	c.mappings.retire(&s.indexSlot)
}

// releaseUnsynced takes a log's unsynced handle, or nil.
func (c *fileCache) releaseUnsynced(h *handle) {
	if h != nil {
		c.files.release(h)
		c.unsynced.Release(1)
	}
}
