package partition

import (
	"sync"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// Watch arranges a non-blocking send on wake whenever the high watermark moves, a load from the
// object store ends, or leadership ends. wake needs a buffer.
// Call Watch before Read, or a commit in between is missed.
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

// watchers are the long polls on a partition. While there are any, one goroutine waits to wake them
// when leadership ends. It stays until freeIdle finds no watcher, so that a busy consumer does not
// start a goroutine for each fetch.
type watchers struct {
	mu           sync.Mutex
	channels     map[chan<- struct{}]struct{}
	sessionDone  <-chan struct{}
	stopWatching chan struct{} // closed to stop that goroutine; nil while there is none
}

func (w *watchers) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.channels {
		notify.Poke(c)
	}
}

// follow switches to a new leader session. The previous session's goroutine ends when that session
// does.
func (w *watchers) follow(sessionDone <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sessionDone, w.stopWatching = sessionDone, nil
	if len(w.channels) > 0 {
		w.watchSession()
	}
}

// watchSession starts the goroutine that waits for the session to end, unless it is running. The
// caller holds mu.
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

// freeIdle stops that goroutine and frees the map, if there are no watchers.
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
