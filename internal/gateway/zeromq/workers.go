package zeromq

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

const (
	// What may be on its way to one worker. The last record may cross workerBytes.
	workerRecords = 256
	workerBytes   = 1 << 20

	// A worker that was idle keeps its turn through a burst, though it takes a
	// moment to make room. This is the most that it may hold up the others for.
	turnTimeout = 500 * time.Millisecond

	// idleAfter is how long a worker must have had nothing to count as idle.
	idleAfter = 100 * time.Millisecond
)

// A worker is a PULL peer. Its fields are guarded by workers.mu.
type worker struct {
	filled chan struct{}

	held    []*delivery // given to it and not known to have arrived, oldest first
	sent    int         // how many of those have gone to the connection
	bytes   int         // of held
	emptied time.Time   // when held last became empty

	turnTimeout time.Duration // what is left of it
}

func (w *worker) hasRoom() bool { return len(w.held) < workerRecords && w.bytes < workerBytes }

func (w *worker) hold(d *delivery) {
	if len(w.held) == 0 && time.Since(w.emptied) >= idleAfter {
		w.turnTimeout = turnTimeout
	}
	w.held, w.bytes = append(w.held, d), w.bytes+d.size()
	notify.Poke(w.filled)
}

func (w *worker) arrived(n int) {
	for _, d := range w.held[:n] {
		w.bytes -= d.size()
	}
	clear(w.held[:n])
	if w.held, w.sent = w.held[n:], w.sent-n; len(w.held) == 0 {
		w.emptied = time.Now()
	}
}

// workers are the PULL peers of one endpoint. One goroutine at a time may call
// await, give or flush.
type workers struct {
	tally   *tally
	topic   string
	changed chan struct{} // a worker came, left or made room

	mu       sync.Mutex
	all      []*worker
	turn     int                // the index of the last to be given a record
	returned []*delivery        // left over by workers or the dealer; these go first
	lastLeft context.CancelFunc // called when the last worker leaves
}

func newWorkers(t *tally, topic string) *workers {
	return &workers{tally: t, topic: topic, changed: make(chan struct{}, 1), lastLeft: func() {}}
}

// change runs f with mu held, and then uses the room that it has made.
func (ws *workers) change(f func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	f()
	for len(ws.returned) > 0 && ws.place(ws.returned[0], false) {
		ws.returned[0], ws.returned = nil, ws.returned[1:]
	}
	notify.Poke(ws.changed)
}

func (ws *workers) serve(ctx context.Context, c *zmtp.Conn) error {
	w := &worker{filled: make(chan struct{}, 1)}
	tracker := zmtp.Track(c, func(n int) { ws.change(func() { w.arrived(n) }) })
	ws.change(func() { ws.all = append(ws.all, w) })
	read := func(context.Context) error {
		for {
			if _, err := c.Recv(); err != nil {
				return err
			}
			ws.tally.malformed.add(1, "endpoint", "work", "peer", c.RemoteAddr(), "cause", "a PULL peer cannot send")
		}
	}
	err := duplex(ctx, c, read, func(ctx context.Context) error {
		ws.writeLoop(ctx, w, tracker)
		<-ctx.Done() // the reader has yet to see the peer's last answers
		return nil
	})
	undelivered := tracker.End(err)
	ws.change(func() {
		if ws.all = slices.DeleteFunc(ws.all, func(other *worker) bool { return other == w }); len(ws.all) == 0 {
			ws.lastLeft()
		}
		if !undelivered && w.sent > 0 {
			ws.tally.lost.add(w.sent, "topic", ws.topic, "peer", c.RemoteAddr(), "records", w.sent, "cause", "the connection ended")
			w.arrived(w.sent)
		}
		ws.returned = append(w.held, ws.returned...)
	})
	return err
}

// writeLoop sends w its records, until that fails or ctx ends.
func (ws *workers) writeLoop(ctx context.Context, w *worker, tracker *zmtp.Tracker) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.filled:
		}
		ws.mu.Lock()
		messages := make([][][]byte, 0, len(w.held)-w.sent)
		for _, d := range w.held[w.sent:] {
			messages = append(messages, d[:])
		}
		w.sent = len(w.held)
		ws.mu.Unlock()
		if len(messages) > 0 && tracker.Send(messages...) != nil {
			return
		}
	}
}

// until waits for a condition, which it checks with mu held.
func (ws *workers) until(ctx context.Context, holds func() bool) bool {
	for ctx.Err() == nil {
		ws.mu.Lock()
		ok := holds()
		ws.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-ws.changed:
		case <-ctx.Done():
		}
	}
	return false
}

// await waits for a worker, and returns a context that ends when none is left.
func (ws *workers) await(ctx context.Context) (context.Context, context.CancelFunc) {
	hasWorkers, cancel := context.WithCancel(ctx)
	ws.until(ctx, func() bool {
		if len(ws.all) > 0 {
			ws.lastLeft = cancel
		}
		return len(ws.all) > 0
	})
	return hasWorkers, cancel
}

// place gives d to the next worker that has room. If strict, it stops at one that
// may still keep its turn.
func (ws *workers) place(d *delivery, strict bool) bool {
	for range ws.all {
		next := (ws.turn + 1) % len(ws.all)
		w := ws.all[next]
		if w.hasRoom() {
			w.hold(d)
			ws.turn = next
			return true
		}
		if strict && w.turnTimeout > 0 {
			break
		}
		ws.turn = next
	}
	return false
}

// give queues d for a worker, and waits while none can take it.
func (ws *workers) give(ctx context.Context, d *delivery) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	// Records wait in returned only while no worker has room, so d cannot pass them.
	for ctx.Err() == nil {
		if ws.place(d, true) {
			return true
		}
		ws.awaitRoom(ctx)
	}
	return false
}

// keep queues d for the next worker that has room.
func (ws *workers) keep(d *delivery) {
	ws.change(func() { ws.returned = append(ws.returned, d) })
}

// awaitRoom releases mu until something changes, and charges the time to the
// workers that are full and may keep their turn.
func (ws *workers) awaitRoom(ctx context.Context) {
	var full []*worker
	var timeout <-chan time.Time
	shortest := turnTimeout
	for _, w := range ws.all {
		if !w.hasRoom() && w.turnTimeout > 0 {
			full, shortest = append(full, w), min(shortest, w.turnTimeout)
		}
	}
	if len(full) > 0 {
		timeout = time.After(shortest)
	}
	start := time.Now()
	ws.mu.Unlock()
	select {
	case <-ws.changed:
	case <-timeout:
	case <-ctx.Done():
	}
	ws.mu.Lock()
	for _, w := range full {
		w.turnTimeout -= time.Since(start)
	}
}

// flush waits until all that the workers were given has arrived.
func (ws *workers) flush(ctx context.Context) {
	ws.until(ctx, func() bool {
		return !slices.ContainsFunc(ws.all, func(w *worker) bool { return len(w.held) > 0 })
	})
}

// abandon gives up the records that wait for a worker. It follows the last serve.
func (ws *workers) abandon() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if n := len(ws.returned); n > 0 {
		ws.tally.lost.add(n, "topic", ws.topic, "records", n, "cause", "the gateway stopped before a worker came for them")
		ws.returned = nil
	}
}
