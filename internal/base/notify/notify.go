// Package notify has the ways in which a goroutine waits and is woken: signals, a
// sleep that a context ends, and a back-off between retries.
package notify

import (
	"context"
	"sync"
)

// Broadcast wakes all who wait on it. Its zero value is ready, and firing it
// allocates nothing.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Call it before testing the
// condition, or a Fire in between is missed.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Await checks done at once, and again after each Fire. It is false if ctx ends first.
func (b *Broadcast) Await(ctx context.Context, done func() bool) bool {
	for {
		next := b.Next()
		if done() {
			return true
		}
		select {
		case <-next:
		case <-ctx.Done():
			return false
		}
	}
}

// Fire wakes everyone who called Next since the last Fire.
func (b *Broadcast) Fire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Poke leaves a token in a channel of capacity one, unless one is there.
func Poke(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
