package log

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// errRetired means that a file left its log, or the log was closed, while the
// file was being opened.
var errRetired = errors.New("file is no longer part of the log")

// pool caps a kind of handles, by closing those that have been idle longest.
// Only handles in use can exceed the cap.
type pool struct {
	limit    int
	maxBytes int64
	mapped   atomic.Int64 // bytes of mappings, with those about to be made

	mu   sync.Mutex
	open int    // handles, idle or not
	idle handle // head of a ring, from the most to the least recently used
}

func newPool(limit int, maxBytes int64) *pool {
	c := &pool{limit: limit, maxBytes: maxBytes}
	c.idle.prev, c.idle.next = &c.idle, &c.idle
	return c
}

// handle is an open file or a mapping. It is counted by reference.
type handle struct {
	file vfs.File
	data vfs.Mapping
	// charged is the count that data is part of, if any.
	charged *atomic.Int64

	refs       int
	slot       *slot // nil once it is to be closed at its last release
	prev, next *handle
}

// slot is where the owner of a file finds its handle. pool.mu guards it.
type slot struct {
	handle  *handle
	retired bool
}

// close has no error to report: whatever was written has been synced or given up.
func (h *handle) close() {
	if h == nil {
		return
	}
	if h.charged != nil {
		h.charged.Add(-int64(len(h.data)))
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
func (c *pool) get(s *slot, size int64) *handle {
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

// put takes the result of opening a slot's file, and returns a reference to the handle. A slot is
// retired before its file is deleted or replaced, so the result is valid only if the slot has not
// been retired by now. If shared is false, the slot does not keep the handle for later users.
func (c *pool) put(s *slot, h *handle, err error, shared bool) (*handle, error) {
	c.mu.Lock()
	if s.retired {
		err = errRetired
	}
	if err != nil {
		c.mu.Unlock()
		h.close()
		return nil, err
	}
	h.refs = 1
	c.open++
	var closing *handle
	if shared {
		if closing = c.detach(s); closing == nil {
			closing = c.evict()
		}
		s.handle, h.slot = h, s
	}
	c.mu.Unlock()
	closing.close()
	return h, nil
}

// release gives up a reference. It accepts nil.
func (c *pool) release(h *handle) {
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
func (c *pool) forget(s *slot) {
	c.mu.Lock()
	closing := c.detach(s)
	c.mu.Unlock()
	closing.close()
}

// retire ends a slot for good. References to its handle stay valid.
func (c *pool) retire(s *slot) {
	c.mu.Lock()
	s.retired = true
	c.mu.Unlock()
	c.forget(s)
}

// detach empties a slot, and returns its handle if the caller must close that.
func (c *pool) detach(s *slot) *handle {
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
func (c *pool) evict() *handle {
	if oldest := c.idle.prev; c.open > c.limit && oldest != &c.idle {
		return c.detach(oldest.slot)
	}
	return nil
}

// closeOldest closes an idle handle, and is false if there is none.
func (c *pool) closeOldest() bool {
	var closing *handle
	c.mu.Lock()
	if oldest := c.idle.prev; oldest != &c.idle {
		closing = c.detach(oldest.slot)
	}
	c.mu.Unlock()
	closing.close()
	return closing != nil
}

// charge makes room for a mapping, and is false if it is not to be kept.
func (c *pool) charge(bytes int64) bool {
	if bytes > c.maxBytes/8 {
		return false // it would push out too many others
	}
	for c.mapped.Add(bytes); c.mapped.Load() > c.maxBytes; {
		if !c.closeOldest() {
			c.mapped.Add(-bytes)
			return false
		}
	}
	return true
}
