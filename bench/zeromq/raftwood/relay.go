package main

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

// A relay passes messages from the peers that send to those that receive.
type relay struct {
	highWaterMark int // of a subscriber

	mu        sync.Mutex
	joined    sync.Cond
	receivers []*receiver // replaced, never changed
}

func newRelay(highWaterMark int) *relay {
	r := &relay{highWaterMark: highWaterMark}
	r.joined.L = &r.mu
	return r
}

// A receiver is a PULL or SUB peer. Only the latter has a queue.
type receiver struct {
	*zmtp.Conn
	filled chan struct{}

	mu       sync.Mutex
	prefixes [][]byte
	queue    queue
	waiting  int // messages in the queue, and being written
}

// A queue holds messages back to back.
type queue struct {
	bytes []byte
	ends  []int
}

// join serves a receiver until it leaves.
func (r *relay) join(ctx context.Context, c *zmtp.Conn) error {
	peer := &receiver{Conn: c, filled: make(chan struct{}, 1)}
	go peer.pour(ctx)
	r.mu.Lock()
	r.receivers = append(slices.Clip(r.receivers), peer)
	r.joined.Broadcast()
	r.mu.Unlock()
	err := peer.listen()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.receivers = slices.DeleteFunc(slices.Clone(r.receivers), func(other *receiver) bool { return other == peer })
	return err
}

// deal gives each message of a PUSH peer to the next receiver, and waits for it.
// It ignores a failed write, since join sees that receiver leave.
func (r *relay) deal(_ context.Context, c *zmtp.Conn) error {
	for turn := 0; ; turn++ {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		r.mu.Lock()
		for len(r.receivers) == 0 {
			r.joined.Wait()
		}
		all := r.receivers
		r.mu.Unlock()
		_ = all[turn%len(all)].Queue(frames...)
		if c.Buffered() == 0 {
			for _, peer := range all {
				_ = peer.Flush()
			}
		}
	}
}

// broadcast gives each message of a PUB peer to the subscribers that have room.
func (r *relay) broadcast(_ context.Context, c *zmtp.Conn) error {
	if err := c.Send([]byte{subscribe}); err != nil {
		return err
	}
	for {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		r.mu.Lock()
		all := r.receivers
		r.mu.Unlock()
		for _, peer := range all {
			peer.offer(frames[0], r.highWaterMark)
		}
	}
}

// The first byte of a message from a subscriber.
const (
	cancel    = 0
	subscribe = 1
)

func (p *receiver) listen() error {
	for {
		frames, err := p.Recv()
		if err != nil {
			return err
		}
		p.mu.Lock()
		if prefix, ok := bytes.CutPrefix(frames[0], []byte{subscribe}); ok {
			p.prefixes = append(p.prefixes, bytes.Clone(prefix))
		} else if prefix, ok := bytes.CutPrefix(frames[0], []byte{cancel}); ok {
			p.prefixes = slices.DeleteFunc(p.prefixes, func(other []byte) bool { return bytes.Equal(other, prefix) })
		}
		p.mu.Unlock()
	}
}

func (p *receiver) offer(message []byte, highWaterMark int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting >= highWaterMark || !slices.ContainsFunc(p.prefixes, func(prefix []byte) bool { return bytes.HasPrefix(message, prefix) }) {
		return
	}
	p.waiting++
	p.queue.bytes = append(p.queue.bytes, message...)
	if p.queue.ends = append(p.queue.ends, len(p.queue.bytes)); len(p.queue.ends) == 1 {
		notify.Poke(p.filled)
	}
}

// pour writes the queue out until ctx ends.
func (p *receiver) pour(ctx context.Context) {
	for taken := (queue{}); ; {
		select {
		case <-p.filled:
		case <-ctx.Done():
			return
		}
		p.mu.Lock()
		taken, p.queue = p.queue, queue{taken.bytes[:0], taken.ends[:0]}
		p.mu.Unlock()
		start := 0
		for _, end := range taken.ends {
			_ = p.Queue(taken.bytes[start:end]) // listen sees the peer leave
			start = end
		}
		_ = p.Flush()
		p.mu.Lock()
		p.waiting -= len(taken.ends)
		p.mu.Unlock()
	}
}
