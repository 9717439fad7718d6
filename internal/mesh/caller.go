package mesh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
)

// caller sends calls on one connection, and matches replies to them.
type caller struct {
	conn      net.Conn
	out       *frameWriter
	lane      Lane
	heartbeat *heartbeat

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]*Call // nil once the connection has failed
}

// Call is a call that has been sent.
type Call struct {
	caller *caller
	id     uint64
	done   chan struct{}
	reply  []byte
	err    error
}

func newCaller(conn net.Conn, lane Lane, h *heartbeat) *caller {
	return &caller{conn: conn, out: newFrameWriter(conn), lane: lane, heartbeat: h, pending: map[uint64]*Call{}}
}

func (c *caller) send(ctx context.Context, kind uint8, head []byte, body [][]byte) (*Call, error) {
	c.mu.Lock()
	if c.pending == nil {
		c.mu.Unlock()
		return nil, ErrUnreachable
	}
	c.lastID++
	call := &Call{caller: c, id: c.lastID, done: make(chan struct{})}
	c.pending[call.id] = call
	write := c.out.write
	if c.lane == Data && len(c.pending) > 1 {
		write = c.out.writeShared
	}
	c.mu.Unlock()
	if err := write(ctx, call.id, kind, head, body); err != nil {
		c.take(call.id)
		return nil, err
	}
	return call, nil
}

// take returns a pending call, once, or nil.
func (c *caller) take(id uint64) *Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.pending[id]
	delete(c.pending, id)
	return call
}

// Wait returns the reply. After an error, the peer may still have acted.
func (c *Call) Wait(ctx context.Context) ([]byte, error) {
	select {
	case <-c.done:
		return c.reply, c.err
	case <-ctx.Done():
		c.caller.take(c.id)
		return nil, ctx.Err()
	}
}

// readReplies runs until the connection fails, and then fails the calls left.
func (c *caller) readReplies() error {
	in := newFrameReader(c.conn)
	var err error
	for err == nil {
		err = c.readReply(in)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.pending {
		call.err = fmt.Errorf("the connection was lost: %w", err)
		close(call.done)
	}
	c.pending = nil
	return err
}

func (c *caller) readReply(in *frameReader) error {
	size, err := in.next()
	if err != nil {
		return err
	}
	f, err := in.rest(size)
	if err != nil {
		return err
	}
	defer f.release()
	if h := c.heartbeat; c.lane == Control {
		if f.id&pingFlag != 0 {
			h.notePong(f.id, f.Head)
		}
		h.noteLife()
	} else {
		h.working.Store(true)
	}
	if call := c.take(f.id); call != nil {
		if f.Kind == kindError {
			call.err = errors.New(string(f.Head))
		} else {
			call.reply = bytes.Clone(f.Head)
		}
		close(call.done)
	}
	return nil
}
