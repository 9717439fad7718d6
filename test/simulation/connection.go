package simulation

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"time"
)

// connection is a TCP connection. The dialler's end, and the stream that it writes, come first.
type connection struct {
	ends    [2]*end
	streams [2]*stream
	dialled *route
	stalls  int
}

// newConnection needs mu.
func (n *network) newConnection(dialler, listener *port) *connection {
	c := &connection{dialled: n.route(dialler.node, listener.node)}
	for i, r := range []*route{c.dialled, n.route(listener.node, dialler.node)} {
		c.streams[i] = &stream{network: n, connection: c, route: r, wake: time.NewTimer(time.Hour)}
	}
	for i, p := range []*port{dialler, listener} {
		c.ends[i] = &end{port: p, out: c.streams[i], in: c.streams[1-i]}
	}
	n.connections = append(n.connections, c)
	return c
}

// stream is one direction of a connection. Its buffer has no limit, and its methods need network.mu.
type stream struct {
	network    *network
	connection *connection
	route      *route

	queue    []packet
	waiting  bool        // the first packet is due, and a fault holds it
	wake     *time.Timer // the reader's only wait, so that a packet costs one switch of goroutines
	deadline time.Time
	err      error // for the reader
}

// packet ends the stream if its data is nil.
type packet struct {
	arrives time.Time
	data    []byte
}

func (s *stream) held() bool {
	return s.route.cuts+s.route.pauses+s.connection.dialled.stalls+s.connection.stalls > 0
}

func (s *stream) send(data []byte) {
	if s.err != nil {
		return
	}
	s.queue = append(s.queue, packet{time.Now().Add(s.network.transit(s.route)), data})
	if len(s.queue) == 1 {
		s.schedule()
	}
}

func (s *stream) fail(err error) {
	if s.err == nil {
		s.err, s.queue, s.waiting = err, nil, false
		s.wake.Reset(0)
	}
}

// schedule sets the reader's timer to the next packet or the deadline.
func (s *stream) schedule() {
	next := s.deadline
	if len(s.queue) > 0 && !s.waiting && (next.IsZero() || s.queue[0].arrives.Before(next)) {
		next = s.queue[0].arrives
	}
	if !next.IsZero() && s.err == nil {
		s.wake.Reset(time.Until(next))
	}
}

// receive returns 0 and nil if the reader must wait.
func (s *stream) receive(into []byte) (int, error) {
	now := time.Now()
	switch {
	case s.err != nil:
		return 0, s.err
	case !s.deadline.IsZero() && !now.Before(s.deadline):
		return 0, os.ErrDeadlineExceeded
	case len(s.queue) == 0 || now.Before(s.queue[0].arrives):
	case s.held():
		s.waiting = true
	case s.queue[0].data == nil:
		return 0, io.EOF
	default:
		first := &s.queue[0]
		n := copy(into, first.data)
		if first.data = first.data[n:]; len(first.data) == 0 {
			s.queue = slices.Delete(s.queue, 0, 1)
		}
		return n, nil
	}
	s.schedule()
	return 0, nil
}

// end is a net.Conn.
type end struct {
	port    *port
	in, out *stream
	closed  bool
}

func (e *end) Read(into []byte) (int, error) {
	for {
		e.port.network.mu.Lock()
		n, err := e.in.receive(into)
		e.port.network.mu.Unlock()
		if n > 0 || err != nil || len(into) == 0 {
			return n, err
		}
		<-e.in.wake.C
	}
}

func (e *end) Write(data []byte) (int, error) {
	n := e.port.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.in.err != nil {
		return 0, e.in.err
	}
	if len(data) > 0 && !n.poweredOff[e.port.node] {
		e.out.send(bytes.Clone(data))
	}
	return len(data), nil
}

func (e *end) Close() error {
	e.port.network.mu.Lock()
	defer e.port.network.mu.Unlock()
	e.close()
	return nil
}

// close needs network.mu.
func (e *end) close() {
	if e.closed {
		return
	}
	e.closed = true
	e.in.fail(net.ErrClosed)
	n, c := e.port.network, e.in.connection
	if !n.poweredOff[e.port.node] {
		e.out.send(nil)
	}
	if c.ends[0].closed && c.ends[1].closed {
		n.connections = slices.DeleteFunc(n.connections, func(other *connection) bool { return other == c })
	}
}

func (e *end) SetReadDeadline(t time.Time) error {
	e.port.network.mu.Lock()
	defer e.port.network.mu.Unlock()
	e.in.deadline = t
	e.in.schedule()
	return nil
}

func (e *end) SetDeadline(t time.Time) error  { return e.SetReadDeadline(t) }
func (*end) SetWriteDeadline(time.Time) error { return nil }
func (e *end) LocalAddr() net.Addr            { return e.port.Addr() }

func (e *end) RemoteAddr() net.Addr {
	ends := e.in.connection.ends
	return ends[1-slices.Index(ends[:], e)].port.Addr()
}
