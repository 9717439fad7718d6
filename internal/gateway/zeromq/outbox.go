package zeromq

import (
	"context"
	"sync"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

// An outbox holds what waits for one subscriber, so that a slow one holds up no other.
type outbox struct {
	maxCount, maxBytes int
	filled             chan struct{}

	mu           sync.Mutex
	queue        []*delivery
	count, bytes int // of the queue, and of what is being written
}

func newOutbox(maxCount, maxBytes int) *outbox {
	return &outbox{maxCount: maxCount, maxBytes: maxBytes, filled: make(chan struct{}, 1)}
}

// offer queues as many of the deliveries as there is room for, and returns how
// many. The last may cross maxBytes, so that a record of any size can pass.
func (o *outbox) offer(deliveries ...*delivery) (taken int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; taken < len(deliveries) && o.count < o.maxCount && o.bytes < o.maxBytes; taken++ {
		o.count++
		o.bytes += deliveries[taken].size()
	}
	o.queue = append(o.queue, deliveries[:taken]...)
	notify.Poke(o.filled)
	return taken
}

// writeLoop writes to the peer until that fails or ctx ends.
func (o *outbox) writeLoop(ctx context.Context, c *zmtp.Conn) error {
	// Room is made in steps, or a long queue would count as full until its end.
	const step = 256
	for {
		o.mu.Lock()
		n := min(len(o.queue), step)
		batch := o.queue[:n]
		o.queue = o.queue[n:]
		o.mu.Unlock()
		if n == 0 {
			select {
			case <-o.filled:
				continue
			case <-ctx.Done():
				return nil
			}
		}

		bytes := 0
		for _, d := range batch {
			_ = c.Queue(d[:]...) // Flush repeats the error
			bytes += d.size()
		}
		if err := c.Flush(); err != nil {
			return err
		}
		o.mu.Lock()
		clear(batch)
		o.count, o.bytes = o.count-n, o.bytes-bytes
		o.mu.Unlock()
	}
}
