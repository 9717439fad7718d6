package wire

import (
	"container/list"
	"errors"
	"sync"
)

var errUnread = errors.New("it was the slowest to read, and unread responses had reached their limit")

// A backlog bounds the heap held by responses that are being written. They
// exist already, so waiting would save nothing: past the limit, the
// connections that have been writing the longest are closed.
type backlog struct {
	limit int

	mu     sync.Mutex
	bytes  int
	writes list.List // of *unsent, oldest first
}

type unsent struct {
	holder holder
	bytes  int
}

// add enters a write, and returns the function that ends it.
func (b *backlog) add(h holder, bytes int) (done func()) {
	if bytes <= allowance {
		return func() {}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.bytes+bytes > b.limit && b.writes.Len() > 0 {
		b.remove(b.writes.Front()).holder.evict(errUnread)
	}
	b.bytes += bytes
	entry := b.writes.PushBack(&unsent{holder: h, bytes: bytes})
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.remove(entry)
	}
}

// remove does nothing the second time.
func (b *backlog) remove(entry *list.Element) *unsent {
	write := b.writes.Remove(entry).(*unsent)
	b.bytes -= write.bytes
	write.bytes = 0
	return write
}
