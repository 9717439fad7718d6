// Package zmtp speaks ZeroMQ's wire protocol, ZMTP 3, to peers that are not
// trusted. zmq4 exchanges the greeting and matches the socket types. Frames are
// read and written here, where their sizes are checked before memory is spent.
//
// A Conn is one peer. Which peer gets a message is the caller's business.
package zmtp

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
)

// The defaults of Config.
const (
	DefaultMaxMessageBytes = 1 << 20
	DefaultMaxFrames       = 1024

	defaultHandshakeTimeout = 10 * time.Second
	defaultStallTimeout     = time.Minute
)

// bufferBytes is how much is read or written with one system call.
const bufferBytes = 64 << 10

// Config describes this end of a connection.
type Config struct {
	// Type is this end's socket type. Peers that do not match it are refused.
	Type zmq4.SocketType

	// Security defaults to NULL.
	Security Security

	// MaxMessageBytes limits the sum of a received message's frames, and
	// MaxFrames their number. A message beyond either ends the connection.
	MaxMessageBytes, MaxFrames int

	// HandshakeTimeout limits the whole handshake. Default: 10 s.
	HandshakeTimeout time.Duration

	// StallTimeout is how long a peer may send nothing in the middle of a
	// message, or take nothing of a write. Default: 1 minute; negative for ever.
	StallTimeout time.Duration
}

func (c Config) withDefaults() Config {
	if c.Security == nil {
		c.Security = null{}
	}
	c.MaxMessageBytes = cmp.Or(c.MaxMessageBytes, DefaultMaxMessageBytes)
	c.MaxFrames = cmp.Or(c.MaxFrames, DefaultMaxFrames)
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, defaultHandshakeTimeout)
	c.StallTimeout = max(cmp.Or(c.StallTimeout, defaultStallTimeout), 0)
	return c
}

// Conn is a connection whose handshake is done. One goroutine at a time may call
// Recv or Buffered; the other methods are safe from any. Heartbeats are noticed
// only by Recv, so a connection that just sends needs a reader too.
type Conn struct {
	cfg    Config
	socket net.Conn
	curve  *session // nil unless frames are boxed
	open   bool     // the handshake is done

	source source
	in     *bufio.Reader
	frames [][]byte // of the last message
	arena  []byte   // holds frames
	boxed  []byte   // the CURVE frame being opened

	heartbeats     bool // the peer's greeting is of ZMTP 3.1 or later, which has them
	pulse          pulse
	onPing, onPong func(context []byte) // called by Recv
	pings          chan []byte

	// skipping, if set, has Recv pass over a message beyond the limits. Connections
	// share it, so that one at a time holds such a CURVE frame in memory.
	skipping *sync.Mutex

	writing  sync.Mutex
	out      []byte
	writeErr error

	lifetime context.Context // ends with Close
	end      context.CancelFunc
}

// Dial connects to an endpoint such as tcp://127.0.0.1:5555. It does not
// reconnect.
func Dial(ctx context.Context, endpoint string, cfg Config) (*Conn, error) {
	network, address, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	return Open(socket, cfg)
}

// Open does the handshake on socket, and closes it if that fails.
func Open(socket net.Conn, cfg Config) (*Conn, error) {
	c := newConn(socket, cfg)
	if err := c.handshake(); err != nil {
		socket.Close()
		return nil, fmt.Errorf("handshake: %w", err)
	}
	return c, nil
}

func newConn(socket net.Conn, cfg Config) *Conn {
	c := &Conn{cfg: cfg.withDefaults(), socket: socket}
	c.lifetime, c.end = context.WithCancel(context.Background())
	c.source.socket, c.onPing = socket, c.answerSoon
	c.in = bufio.NewReaderSize(&c.source, bufferBytes)
	return c
}

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// Close ends the connection and the calls that wait on it. It does not flush.
func (c *Conn) Close() error {
	c.end()
	return c.socket.Close()
}
