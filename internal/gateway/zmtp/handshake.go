package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-zeromq/zmq4"
)

// ErrDenied means that a password or a key was not accepted.
var ErrDenied = errors.New("access denied")

// Security is one side of a mechanism: see PlainServer, PlainClient, CurveServer
// and CurveClient. Any number of connections may share one.
type Security interface {
	mechanism() (name zmq4.SecurityType, asServer bool)

	// exchange sends this end's metadata, and returns the peer's.
	exchange(c *Conn, metadata []byte) ([]byte, error)
}

// null is the mechanism with no authentication (RFC 23).
type null struct{}

func (null) mechanism() (zmq4.SecurityType, bool) { return zmq4.NullSecurity, false }

func (null) exchange(c *Conn, metadata []byte) ([]byte, error) {
	if err := c.sendCommand("READY", metadata); err != nil {
		return nil, err
	}
	return c.expect("READY")
}

// Where a greeting holds what.
const (
	signatureEndAt = 9
	versionAt      = 10
	minorAt        = 11
	mechanismAt    = 12
	asServerAt     = 32
	greetingBytes  = 64
)

const socketTypeProperty = "Socket-Type"

// socketTypes are those that zmq4 knows. It panics at any other.
var socketTypes = []zmq4.SocketType{zmq4.Pair, zmq4.Pub, zmq4.Sub, zmq4.Req, zmq4.Rep, zmq4.Dealer, zmq4.Router,
	zmq4.Pull, zmq4.Push, zmq4.XPub, zmq4.XSub}

func (c *Conn) handshake() error {
	if err := c.socket.SetDeadline(time.Now().Add(c.cfg.HandshakeTimeout)); err != nil {
		return err
	}
	h := &opening{Conn: c.socket, c: c}
	_, asServer := c.cfg.Security.mechanism()
	if _, err := zmq4.Open(h, h, c.cfg.Type, nil, asServer, nil); err != nil {
		switch {
		case errors.Is(h.cause, os.ErrDeadlineExceeded):
			return fmt.Errorf("not done within %v: %w", c.cfg.HandshakeTimeout, os.ErrDeadlineExceeded)
		case h.cause != nil:
			return h.cause
		}
		return err
	}
	c.open, c.source.stall, c.pulse.opened = true, c.cfg.StallTimeout, time.Now()
	if err := c.socket.SetDeadline(time.Time{}); err != nil || c.cfg.StallTimeout == 0 {
		return err
	}
	return c.socket.SetWriteDeadline(time.Now().Add(c.cfg.StallTimeout))
}

// opening is the socket and the mechanism that zmq4.Open is given. Only the two
// greetings pass through it.
type opening struct {
	net.Conn
	c     *Conn
	cause error // of the failure, without zmq4's wording
}

// Write adds the as-server flag, which zmq4 leaves out, and raises its version to 3.1.
//
// Like libzmq, it holds back the end of the greeting until the peer has spoken. JeroMQ now and then
// fails to poll a new connection. Only its handshake timer then makes it reconnect, and a whole
// greeting would cancel that.
func (h *opening) Write(greeting []byte) (n int, err error) {
	greeting = bytes.Clone(greeting)
	greeting[minorAt] = 1
	if _, asServer := h.c.cfg.Security.mechanism(); asServer {
		greeting[asServerAt] = 1
	}
	if n, h.cause = h.Conn.Write(greeting[:minorAt]); h.cause != nil {
		return n, h.cause
	}
	if _, h.cause = h.c.in.Peek(1); h.cause != nil {
		return n, h.cause
	}
	n, h.cause = h.Conn.Write(greeting[minorAt:])
	return minorAt + n, h.cause
}

func (h *opening) Read(greeting []byte) (int, error) {
	if h.cause = h.checkGreeting(); h.cause != nil {
		return 0, h.cause
	}
	return h.c.in.Read(greeting)
}

// checkGreeting judges each part as it arrives, since a peer of another
// protocol may never send the rest.
func (h *opening) checkGreeting() error {
	errForeign := errors.New("the peer does not speak ZMTP 3")
	greeting, err := h.c.in.Peek(1)
	if err != nil {
		return err
	}
	if greeting[0] != 0xff {
		return errForeign
	}
	if greeting, err = h.c.in.Peek(versionAt + 1); err != nil {
		return cutShort(err)
	}
	if greeting[signatureEndAt] != 0x7f || greeting[versionAt] < 3 {
		return errForeign
	}
	if greeting, err = h.c.in.Peek(greetingBytes); err != nil {
		return cutShort(err)
	}
	if theirs := bytes.TrimRight(greeting[mechanismAt:asServerAt], "\x00"); string(theirs) != string(h.Type()) {
		return fmt.Errorf("the peer uses the security %q, and this end %s", theirs, h.Type())
	}
	h.c.heartbeats = greeting[versionAt] > 3 || greeting[minorAt] > 0
	return nil
}

func (h *opening) Type() zmq4.SecurityType {
	name, _ := h.c.cfg.Security.mechanism()
	return name
}

func (h *opening) Handshake(conn *zmq4.Conn, _ bool) error {
	metadata := appendShortString(nil, socketTypeProperty)
	metadata = binary.BigEndian.AppendUint32(metadata, uint32(len(h.c.cfg.Type)))
	metadata = append(metadata, h.c.cfg.Type...)
	if metadata, h.cause = h.c.cfg.Security.exchange(h.c, metadata); h.cause == nil {
		conn.Peer.Meta[socketTypeProperty], h.cause = socketTypeIn(metadata)
	}
	return h.cause
}

func (*opening) Encrypt(io.Writer, []byte) (int, error) { return 0, errors.ErrUnsupported }
func (*opening) Decrypt(io.Writer, []byte) (int, error) { return 0, errors.ErrUnsupported }

func socketTypeIn(metadata []byte) (string, error) {
	var found string
	for len(metadata) > 0 {
		name, rest, ok := cutShortString(metadata)
		if !ok || len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			return "", errors.New("the peer's metadata is cut short")
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		if strings.EqualFold(string(name), socketTypeProperty) {
			found = string(rest[4:end])
		}
		metadata = rest[end:]
	}
	if !slices.Contains(socketTypes, zmq4.SocketType(found)) {
		return "", fmt.Errorf("the peer has the unknown socket type %.32q", found)
	}
	return found, nil
}

// expect reads a command of the handshake, and returns what follows its name.
func (c *Conn) expect(want string) ([]byte, error) {
	flags, size, err := c.readHeader()
	if err == nil {
		// libzmq does not insist on the flag here, so peers may lack it.
		err = c.checkFrame(flags|flagCommand, size, 0)
	}
	var command []byte
	if err == nil {
		command, err = c.readBody(nil, int(size))
	}
	if err != nil {
		return nil, fmt.Errorf("waiting for %s: %w", want, cutShort(err))
	}
	switch name, body, _ := cutShortString(command); string(name) {
	case want:
		return body, nil
	case "ERROR":
		return nil, refusal(body)
	default:
		return nil, fmt.Errorf("the peer sent %.32q in place of %s", name, want)
	}
}

// deniedStatus is RFC 27's code for a failed authentication, which libzmq looks
// for in an ERROR.
const deniedStatus = "400"

// deny tells the peer that it is refused, and returns the reason as an error.
func (c *Conn) deny(format string, args ...any) error {
	_ = c.sendCommand("ERROR", appendShortString(nil, deniedStatus)) // it is dropped either way
	return fmt.Errorf("%w: %s", ErrDenied, fmt.Sprintf(format, args...))
}

// refusal words the body of a peer's ERROR.
func refusal(body []byte) error {
	reason, _, _ := cutShortString(body)
	if string(reason) == deniedStatus {
		return ErrDenied
	}
	return fmt.Errorf("the peer reports the error %q", reason)
}
