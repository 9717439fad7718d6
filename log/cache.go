package log

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/raftwood/raftwood/internal/vfs"
)

const defaultCacheFiles = 4096

var defaultCache = sync.OnceValue(func() *Cache { return NewCache(0) })

// errRetired means that a file left its log, or the log was closed, while the
// file was being opened.
var errRetired = errors.New("file is no longer part of the log")

// Cache caps the descriptors and mappings of all logs that share it, by closing
// the files that have been idle longest. A file is not idle while a View reads
// it or while it has unsynced writes, so only such files can exceed the cap.
type Cache struct {
	mu    sync.Mutex
	limit int
	open  int    // handles, idle or not
	idle  handle // head of a ring, from the most to the least recently used
}

// NewCache returns a cache that keeps at most maxSegments descriptors and as
// many mappings. Zero means 4,096, or a quarter of the process's descriptor
// limit if that is less.
func NewCache(maxSegments int) *Cache {
	if maxSegments <= 0 {
		maxSegments = defaultCacheFiles
		var limit unix.Rlimit
		if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
			maxSegments = int(min(defaultCacheFiles, limit.Cur/4))
		}
	}
	c := &Cache{limit: maxSegments}
	c.idle.prev, c.idle.next = &c.idle, &c.idle
	return c
}

// handle is an open file, a mapping, or both. It is counted by reference.
type handle struct {
	file vfs.File
	data vfs.Mapping

	refs       int
	slot       *slot // nil once it is to be closed at its last release
	prev, next *handle
}

// slot is where the owner of a file finds its handle. Cache.mu guards it.
type slot struct {
	handle  *handle
	retired bool
}

// close has no error to report: whatever was written has been synced or given up.
func (h *handle) close() {
	if h == nil {
		return
	}
	if h.data != nil {
		_ = h.data.Unmap()
	}
	if h.file != nil {
		_ = h.file.Close()
	}
}

func (h *handle) unlink() {
	h.prev.next, h.next.prev = h.next, h.prev
	h.prev, h.next = nil, nil
}

// get returns a reference to the slot's handle, if it maps at least size bytes.
func (c *Cache) get(s *slot, size int64) *handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := s.handle
	if h == nil || int64(len(h.data)) < size {
		return nil
	}
	if h.refs == 0 {
		h.unlink()
	}
	h.refs++
	return h
}

// put takes the outcome of opening a slot's file, and returns a reference to
// the handle. A slot is retired before its file is deleted or replaced, so an
// outcome is believed only if the slot is still in use afterwards.
func (c *Cache) put(s *slot, h *handle, err error) (*handle, error) {
	c.mu.Lock()
	if s.retired {
		err = errRetired
	}
	if err != nil {
		c.mu.Unlock()
		h.close()
		return nil, err
	}
	closing := c.detach(s)
	s.handle, h.slot, h.refs = h, s, 1
	c.open++
	if closing == nil {
		closing = c.evict()
	}
	c.mu.Unlock()
	closing.close()
	return h, nil
}

// release gives up a reference. It accepts nil.
func (c *Cache) release(h *handle) {
	if h == nil {
		return
	}
	var closing *handle
	c.mu.Lock()
	h.refs--
	switch {
	case h.refs > 0:
	case h.slot == nil:
		c.open--
		closing = h
	default:
		h.prev, h.next = &c.idle, c.idle.next
		h.prev.next, h.next.prev = h, h
		closing = c.evict()
	}
	c.mu.Unlock()
	closing.close()
}

// forget makes the next user of the slot open its file afresh.
func (c *Cache) forget(s *slot) {
	c.mu.Lock()
	closing := c.detach(s)
	c.mu.Unlock()
	closing.close()
}

// retire ends a slot for good. References to its handle stay valid.
func (c *Cache) retire(s *slot) {
	c.mu.Lock()
	s.retired = true
	c.mu.Unlock()
	c.forget(s)
}

// detach empties a slot, and returns its handle if the caller must close that.
func (c *Cache) detach(s *slot) *handle {
	h := s.handle
	if h == nil {
		return nil
	}
	s.handle, h.slot = nil, nil
	if h.refs > 0 {
		return nil
	}
	h.unlink()
	c.open--
	return h
}

// evict returns an idle handle for the caller to close, if too many are open.
func (c *Cache) evict() *handle {
	if oldest := c.idle.prev; c.open > c.limit && oldest != &c.idle {
		return c.detach(oldest.slot)
	}
	return nil
}
