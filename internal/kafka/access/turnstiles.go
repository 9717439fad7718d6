package access

import (
	"context"
	"sync"
)

// turnstiles admits up to width goroutines at a time for each key, in order of
// arrival. No two keys wait for each other, and an idle one takes no memory.
type turnstiles[K comparable] struct {
	width int

	mu    sync.Mutex
	inUse map[K]*turnstile
}

type turnstile struct {
	inside  chan struct{}
	callers int // inside or waiting
}

// enter returns nil if ctx ends first.
func (ts *turnstiles[K]) enter(ctx context.Context, key K) (leave func()) {
	t := ts.count(key, 1)
	select {
	case t.inside <- struct{}{}:
		return func() { <-t.inside; ts.count(key, -1) }
	case <-ctx.Done():
		ts.count(key, -1)
		return nil
	}
}

func (ts *turnstiles[K]) count(key K, callers int) *turnstile {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.inUse[key]
	if t == nil {
		if ts.inUse == nil {
			ts.inUse = map[K]*turnstile{}
		}
		t = &turnstile{inside: make(chan struct{}, ts.width)}
		ts.inUse[key] = t
	}
	if t.callers += callers; t.callers == 0 {
		delete(ts.inUse, key)
	}
	return t
}
