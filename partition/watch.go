package partition

import (
	"sync"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// Watch arranges a non-blocking send on wake whenever the readable end moves or
// leadership ends. Give wake a buffer, and read after watching, not before.
func (p *Partition) Watch(wake chan<- struct{}) {
	w := &p.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channels == nil {
		w.channels = make(map[chan<- struct{}]struct{})
	}
	w.channels[wake] = struct{}{}
	w.watchSession()
}

// Unwatch undoes Watch.
func (p *Partition) Unwatch(wake chan<- struct{}) {
	p.watchers.mu.Lock()
	defer p.watchers.mu.Unlock()
	delete(p.watchers.channels, wake)
}

// watchers are the long polls on a partition. While there are any, a sentry
// goroutine waits for leadership to end. It outlives them until the next shed,
// so that a busy consumer does not start one for each fetch.
type watchers struct {
	mu           sync.Mutex
	channels     map[chan<- struct{}]struct{}
	sessionDone  <-chan struct{}
	stopWatching chan struct{} // nil without a sentry
}

func (w *watchers) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.channels {
		notify.Poke(c)
	}
}

// follow turns to a new Lead. The sentry of the last one ends with it.
func (w *watchers) follow(sessionDone <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sessionDone, w.stopWatching = sessionDone, nil
	if len(w.channels) > 0 {
		w.watchSession()
	}
}

// watchSession needs mu.
func (w *watchers) watchSession() {
	if w.stopWatching != nil || w.sessionDone == nil {
		return
	}
	sessionDone, stopWatching := w.sessionDone, make(chan struct{})
	w.stopWatching = stopWatching
	go func() {
		select {
		case <-sessionDone:
			w.wake()
		case <-stopWatching:
		}
	}()
}

// freeIdle frees what an unwatched partition does not need.
func (w *watchers) freeIdle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.channels) > 0 {
		return
	}
	if w.stopWatching != nil {
		close(w.stopWatching)
	}
	w.channels, w.stopWatching = nil, nil
}
