package gateway

import (
	"context"
	"slices"
	"sync"

	"github.com/raftwood/raftwood/internal/notify"
	"github.com/raftwood/raftwood/internal/zmtp"
)

// What may wait for one worker. It is lost if the worker leaves.
const (
	workerRecords = 256
	workerBytes   = 1 << 20
)

// workers are the PULL peers of one endpoint. One goroutine at a time may call
// await, give or flush.
type workers struct {
	tally   *tally
	changed chan struct{} // a worker came, left or made room

	mu       sync.Mutex
	outboxes []*outbox
	turn     int
	deserted context.CancelFunc // called when the last worker leaves
}

func newWorkers(t *tally) *workers {
	return &workers{tally: t, changed: make(chan struct{}, 1), deserted: func() {}}
}

func (w *workers) serve(ctx context.Context, c *zmtp.Conn) error {
	o := newOutbox(workerRecords, workerBytes)
	w.mu.Lock()
	w.outboxes = append(w.outboxes, o)
	w.mu.Unlock()
	notify.Poke(w.changed)
	// The reader does this, since it is the first to learn that the peer has gone.
	leave := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.outboxes = slices.DeleteFunc(w.outboxes, func(other *outbox) bool { return other == o }); len(w.outboxes) == 0 {
			w.deserted()
		}
		notify.Poke(w.changed)
	}
	read := func(context.Context) error {
		defer leave()
		for {
			if _, err := c.Recv(); err != nil {
				return err
			}
			w.tally.malformed.add(1, "endpoint", "work", "peer", c.RemoteAddr(), "cause", "a PULL peer cannot send")
		}
	}
	return duplex(ctx, c, read, func(ctx context.Context) error { return o.pour(ctx, c, w.changed) })
}

// until waits for a condition, which it checks with mu held.
func (w *workers) until(ctx context.Context, holds func() bool) bool {
	for ctx.Err() == nil {
		w.mu.Lock()
		ok := holds()
		w.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
	}
	return false
}

// await waits for a worker, and returns a context that ends when none is left.
func (w *workers) await(ctx context.Context) (context.Context, context.CancelFunc) {
	staffed, cancel := context.WithCancel(ctx)
	w.until(ctx, func() bool {
		if len(w.outboxes) > 0 {
			w.deserted = cancel
		}
		return len(w.outboxes) > 0
	})
	return staffed, cancel
}

// give queues d for the next worker that has room, and waits while none has.
func (w *workers) give(ctx context.Context, d *delivery) bool {
	return w.until(ctx, func() bool {
		for range w.outboxes {
			if w.turn = (w.turn + 1) % len(w.outboxes); w.outboxes[w.turn].offer(d) == 1 {
				return true
			}
		}
		return false
	})
}

// flush waits until all that was given is written.
func (w *workers) flush(ctx context.Context) {
	w.until(ctx, func() bool {
		return !slices.ContainsFunc(w.outboxes, func(o *outbox) bool { return !o.empty() })
	})
}
