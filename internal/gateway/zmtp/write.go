package zmtp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"time"
)

// Send writes a message, and all that was queued before it.
func (c *Conn) Send(frames ...[]byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.queue(frames)
	return c.flush()
}

// Queue copies a message to the buffer, which is written when it is full, and by
// Flush or Send.
func (c *Conn) Queue(frames ...[]byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.queue(frames)
	return c.writeErr
}

// Flush writes what is queued.
func (c *Conn) Flush() error { return c.Send() }

func (c *Conn) queue(frames [][]byte) {
	for i, body := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = flagMore
		}
		c.queueFrame(flags, body)
	}
}

func (c *Conn) queueFrame(flags byte, body []byte) {
	switch {
	case c.curve != nil:
		// As in libzmq, the flags are only inside the box.
		c.out = appendHeader(c.out, 0, len(body)+boxOverhead)
		c.out = c.curve.seal(c.out, flags, body)
	case len(body) >= bufferBytes:
		c.out = appendHeader(c.out, flags, len(body))
		if c.flush() == nil {
			c.writeErr = c.write(body)
		}
	default:
		c.out = append(appendHeader(c.out, flags, len(body)), body...)
	}
	if len(c.out) >= bufferBytes {
		_ = c.flush() // kept in writeErr
	}
}

func appendHeader(dst []byte, flags byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(dst, flags, byte(size))
	}
	return binary.BigEndian.AppendUint64(append(dst, flags|flagLong), uint64(size))
}

func appendShortString(dst []byte, s string) []byte {
	return append(append(dst, byte(len(s))), s...)
}

func (c *Conn) sendCommand(name string, parts ...[]byte) error {
	command := appendShortString(nil, name)
	for _, part := range parts {
		command = append(command, part...)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	c.queueFrame(flagCommand, command)
	return c.flush()
}

// flush leaves the socket open when it fails, since a peer that has left may
// have sent messages that are still to be read.
func (c *Conn) flush() error {
	if c.writeErr == nil && len(c.out) > 0 {
		c.writeErr = c.write(c.out)
	}
	if c.out = c.out[:0]; cap(c.out) > 4*bufferBytes {
		c.out = nil
	}
	return c.writeErr
}

// write moves the deadline only once it has passed, so most writes do not read
// the clock.
func (c *Conn) write(p []byte) error {
	for renewed := false; ; renewed = true {
		n, err := c.socket.Write(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !c.open {
			return err
		}
		if renewed && n == 0 {
			return fmt.Errorf("the peer read nothing for %v: %w", c.cfg.StallTimeout, os.ErrDeadlineExceeded)
		}
		p = p[n:]
		if err := c.socket.SetWriteDeadline(time.Now().Add(c.cfg.StallTimeout)); err != nil {
			return err
		}
	}
}
