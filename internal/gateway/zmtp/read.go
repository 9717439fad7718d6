package zmtp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-zeromq/zmq4"
)

// The flags of a frame.
const (
	flagMore    = 1
	flagLong    = 2
	flagCommand = 4
)

// maxCommandBytes limits a command, the handshake's metadata included.
const maxCommandBytes = 16 << 10

// maxSkippedBytes limits a frame that is skipped.
const maxSkippedBytes = 64 << 20

// ErrTooLarge means that a peer went beyond MaxMessageBytes or MaxFrames.
var ErrTooLarge = errors.New("message too large")

// errSkipped means that Recv has passed over such a message, and can go on.
var errSkipped = errors.New("it was skipped")

// Buffered counts the bytes that have arrived and that Recv has not used. They
// need not make up a message.
func (c *Conn) Buffered() int { return c.in.Buffered() }

// Recv returns the frames of the next message, which are valid until the next
// call. It returns io.EOF if the peer left between messages. After any error the
// connection is of no more use.
//
// A subscription is a message of one frame, 1 or 0 and then the prefix,
// whichever way the peer sent it.
func (c *Conn) Recv() ([][]byte, error) {
	c.frames, c.arena = c.frames[:0], c.arena[:0]
	if cap(c.arena) > bufferBytes && c.Buffered() == 0 {
		c.frames, c.arena, c.boxed = nil, nil, nil
	}
	var excess error // the limit that this message has passed
	for {
		if len(c.frames) == 0 && excess == nil {
			c.source.between = true
			if _, err := c.in.Peek(1); err != nil {
				return nil, err
			}
			c.source.between = false
		}
		start := len(c.arena)
		flags, err := c.readFrame(c.cfg.MaxMessageBytes - start)
		body := c.arena[start:len(c.arena):len(c.arena)]
		switch {
		case errors.Is(err, errSkipped):
			excess = c.tooLarge()
		case err != nil:
			return nil, cutShort(err)
		case flags&flagCommand != 0: // libzmq sends heartbeats between the frames of a message too
			subscription, err := c.obey(body)
			if err != nil {
				return nil, err
			}
			if subscription != nil && len(c.frames) == 0 {
				return append(c.frames, subscription), nil
			}
			c.arena = c.arena[:start]
			continue
		case excess == nil:
			if c.frames = append(c.frames, body); flags&flagMore == 0 {
				return c.frames, nil
			}
			if len(c.frames) < c.cfg.MaxFrames {
				continue
			}
			if excess = fmt.Errorf("%w: the limit is %d frames", ErrTooLarge, c.cfg.MaxFrames); c.skipping == nil {
				return nil, excess
			}
		}
		if c.arena = c.arena[:0]; flags&flagMore == 0 {
			return nil, fmt.Errorf("%w, so %w", excess, errSkipped)
		}
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// readFrame appends a frame's body to the arena. Unless it is a command, it may
// have at most room bytes.
func (c *Conn) readFrame(room int) (flags byte, err error) {
	flags, size, err := c.readHeader()
	if err != nil {
		return 0, err
	}
	skippable := c.skipping != nil && size <= maxSkippedBytes
	if c.curve == nil {
		if skippable && flags&flagCommand == 0 && size > uint64(room) {
			_, err := c.in.Discard(int(size))
			return flags, cmp.Or(err, errSkipped)
		}
		if err := c.checkFrame(flags, size, room); err != nil {
			return 0, err
		}
		c.arena, err = c.readBody(c.arena, int(size))
		return flags, err
	}

	// Whether it is a command is known only once it is opened.
	if size > uint64(max(room, maxCommandBytes)+boxOverhead) {
		if skippable {
			return c.skipBox(int(size))
		}
		return 0, c.tooLarge()
	}
	if c.boxed, err = c.readBody(c.boxed[:0], int(size)); err != nil {
		return 0, err
	}
	start := len(c.arena)
	if c.arena, flags, err = c.curve.open(c.arena, c.boxed); err != nil {
		return 0, err
	}
	if skippable && flags&flagCommand == 0 && len(c.arena)-start > room {
		return flags, errSkipped
	}
	return flags, c.checkFrame(flags, uint64(len(c.arena)-start), room)
}

// skipBox passes over a CURVE frame. It has to be opened all the same, since its
// flags say where the message ends.
func (c *Conn) skipBox(size int) (flags byte, err error) {
	c.skipping.Lock()
	defer c.skipping.Unlock()
	boxed, err := c.readBody(nil, size)
	if err != nil {
		return 0, err
	}
	if _, flags, err = c.curve.open(nil, boxed); err == nil && flags&flagCommand != 0 {
		err = c.checkFrame(flags, uint64(size), 0)
	}
	return flags, cmp.Or(err, errSkipped)
}

func (c *Conn) checkFrame(flags byte, size uint64, room int) error {
	switch {
	case flags&flagCommand == 0:
		if size > uint64(room) {
			return c.tooLarge()
		}
	case flags&flagMore != 0:
		return errors.New("a command has more than one frame")
	case size > maxCommandBytes:
		return fmt.Errorf("%w: the limit for a command is %d bytes", ErrTooLarge, maxCommandBytes)
	}
	return nil
}

func (c *Conn) tooLarge() error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, c.cfg.MaxMessageBytes)
}

func (c *Conn) readHeader() (flags byte, size uint64, err error) {
	header, err := c.in.Peek(2)
	if err != nil {
		return 0, 0, err
	}
	flags, size = header[0], uint64(header[1])
	if flags&^(flagMore|flagLong|flagCommand) != 0 {
		return 0, 0, fmt.Errorf("a frame has the unknown flags %#02x", flags)
	}
	if flags&flagLong != 0 {
		if header, err = c.in.Peek(9); err != nil {
			return 0, 0, err
		}
		size = binary.BigEndian.Uint64(header[1:])
	}
	_, err = c.in.Discard(len(header))
	return flags, size, err
}

// readBody appends size bytes to dst, which grows as they arrive and not as
// they are announced. The result is never nil.
func (c *Conn) readBody(dst []byte, size int) ([]byte, error) {
	if dst == nil {
		dst = []byte{}
	}
	for size > 0 {
		if len(dst) == cap(dst) {
			dst = slices.Grow(dst, max(len(dst), min(size, bufferBytes)))
		}
		n, err := c.in.Read(dst[len(dst):min(cap(dst), len(dst)+size)])
		if err != nil {
			return dst, err
		}
		dst, size = dst[:len(dst)+n], size-n
	}
	return dst, nil
}

// obey acts on a command that follows the handshake, and ignores those it does
// not know. It rewrites a subscription in place, and returns it.
func (c *Conn) obey(command []byte) (subscription []byte, err error) {
	name, body, ok := cutShortString(command)
	if !ok {
		return nil, errors.New("a command has no name")
	}
	switch string(name) {
	case "PING":
		return nil, c.pinged(body)
	case "PONG":
		if c.onPong != nil {
			c.onPong(body)
		}
	case "ERROR":
		return nil, refusal(body)
	case "SUBSCRIBE", "CANCEL":
		if c.cfg.Type == zmq4.Pub || c.cfg.Type == zmq4.XPub {
			mark := byte(0)
			if string(name) == "SUBSCRIBE" {
				mark = 1
			}
			subscription = command[len(name):]
			subscription[0] = mark
		}
	}
	return subscription, nil
}

// cutShortString splits off a string that follows its length in one byte.
func cutShortString(b []byte) (s, rest []byte, ok bool) {
	if len(b) == 0 || len(b) <= int(b[0]) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end], b[end:], true
}
