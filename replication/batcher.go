package replication

import (
	"sync"

	"github.com/raftwood/raftwood/internal/base/iolock"
)

// batcher does group commit: the items that arrive during one write share the next.
type batcher[T any] struct {
	mu     sync.Mutex
	queued *batch[T] // not yet being written

	writing iolock.Mutex // held during a write
}

type batch[T any] struct {
	items   []T
	written chan struct{}
	err     error
}

// submit returns the result of a write that includes item. The first caller in each batch runs it.
func (b *batcher[T]) submit(item T, write func([]T) error) error {
	b.mu.Lock()
	next, first := b.queued, b.queued == nil
	if first {
		next = &batch[T]{written: make(chan struct{})}
		b.queued = next
	}
	next.items = append(next.items, item)
	b.mu.Unlock()
	if first {
		b.writing.Lock()
		b.mu.Lock()
		b.queued = nil
		b.mu.Unlock()
		next.err = write(next.items)
		b.writing.Unlock()
		close(next.written)
	}
	<-next.written
	return next.err
}
