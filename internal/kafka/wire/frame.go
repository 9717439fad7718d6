package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes      = 4
	minHeaderBytes = 10 // key, version, correlation id and a null client id

	// A buffer that is not from the pool starts at firstChunk, and grows by
	// this factor each time the peer has really filled it.
	firstChunk = 4 << 10
	growth     = 4
)

// A preamble is the start of a frame: enough to refuse it unread.
type preamble struct {
	size         int
	key, version int16
	route        *route
}

// awaitRequest blocks until the first byte of a request has arrived.
func (c *conn) awaitRequest() error {
	if c.in.Buffered() > 0 {
		return nil
	}
	idle := c.server.limits.idle
	for deadline := time.Now().Add(idle); time.Until(deadline) > 0; deadline = c.quietSince().Add(idle) {
		if err := c.socket.SetReadDeadline(deadline); err != nil {
			return err
		}
		if _, err := c.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return errIdle
}

// readPreamble consumes the size, and only looks at the key and version.
func (c *conn) readPreamble(deadline time.Time) (preamble, error) {
	head, err := c.peek(sizeBytes, deadline)
	if err != nil {
		return preamble{}, err
	}
	size := binary.BigEndian.Uint32(head)
	if startsTLS(head) {
		return preamble{}, errors.New("the client speaks TLS, and this port does not")
	}
	if size < minHeaderBytes || size > maxProduceBytes {
		return preamble{}, fmt.Errorf("a request of %d bytes is outside %d to %d; is the client set to use another protocol?", size, minHeaderBytes, maxProduceBytes)
	}
	if head, err = c.peek(sizeBytes+4, deadline); err != nil {
		return preamble{}, err
	}
	p := preamble{size: int(size), key: int16(binary.BigEndian.Uint16(head[4:])), version: int16(binary.BigEndian.Uint16(head[6:]))}
	p.route = c.server.mux.Load().routes[p.key]
	switch {
	case p.route == nil:
		return p, fmt.Errorf("API key %d (%s) is not supported", p.key, kmsg.NameForKey(p.key))
	case p.version < p.route.minVersion, p.version > p.route.maxVersion && p.key != kmsg.ApiVersions.Int16():
		return p, fmt.Errorf("%s version %d is not supported, only %d to %d", kmsg.NameForKey(p.key), p.version, p.route.minVersion, p.route.maxVersion)
	case p.size > maxBytes(p.key):
		return p, fmt.Errorf("a %s request of %d bytes is over the limit of %d", kmsg.NameForKey(p.key), p.size, maxBytes(p.key))
	}
	_, err = c.in.Discard(sizeBytes)
	return p, err
}

func (c *conn) peek(n int, deadline time.Time) ([]byte, error) {
	if err := c.expect(n, deadline); err != nil {
		return nil, err
	}
	return c.in.Peek(n)
}

// expect sets the deadline, unless the next n bytes need no read.
func (c *conn) expect(n int, deadline time.Time) error {
	if c.in.Buffered() >= n {
		return nil
	}
	return c.socket.SetReadDeadline(deadline)
}

// readFrame returns a buffer that starts with the next size bytes, and whose
// whole length is charged to a. Time spent waiting for memory is not the
// peer's fault, and moves the deadline.
func (c *conn) readFrame(size int, a *account, deadline time.Time) (*buffer, error) {
	frame := pooledBuffer(size)
	if frame != nil {
		if a.takeSpare(len(frame.bytes)) {
			return frame, c.fill(frame.bytes[:size], deadline)
		}
		frame.recycle()
		frame = nil
	}
	for have, charged := 0, 0; have < size; {
		want := min(size, max(have*growth, firstChunk))
		asked := time.Now()
		if err := a.take(c.ctx, bufferBytes(want)-charged); err != nil {
			return nil, err
		}
		deadline = deadline.Add(time.Since(asked))
		larger := newBuffer(want)
		if frame != nil {
			copy(larger.bytes, frame.bytes[:have])
			frame.recycle()
		}
		frame, charged = larger, len(larger.bytes)
		if err := c.fill(frame.bytes[have:want], deadline); err != nil {
			return nil, err
		}
		have = want
	}
	return frame, nil
}

func (c *conn) fill(p []byte, deadline time.Time) error {
	if err := c.expect(len(p), deadline); err != nil {
		return err
	}
	c.reading.start()
	defer c.reading.stop()
	if _, err := io.ReadFull(c.in, p); err != nil {
		return fmt.Errorf("reading a request: %w", err)
	}
	return nil
}
