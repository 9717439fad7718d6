package hosttest

import (
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// pipeDelay keeps hosts that call each other in a loop from stopping the virtual clock.
const pipeDelay = 100 * time.Microsecond

// virtualTests holds the tests that run inside OnVirtualTime.
var virtualTests sync.Map

// OnVirtualTime runs a test under testing/synctest, where Start connects its hosts in memory.
// Time passes only while every host is idle. So however busy the machine is, a test that
// sleeps has given the hosts all of that time to act, and can assert that they did not.
func OnVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		virtualTests.Store(t, true)
		defer virtualTests.Delete(t)
		test(t)
	})
}

// Listen returns a listener for a host that the test starts by itself.
func (c *Cluster) Listen() (net.Listener, error) {
	if c.virtual {
		return &pipeListener{backlog: make(chan net.Conn, 256)}, nil
	}
	return net.Listen("tcp", "127.0.0.1:0")
}

type pipeListener struct {
	backlog chan net.Conn

	mu     sync.Mutex
	closed bool
}

// dial never waits. As with TCP, it succeeds before the connection is accepted.
func (l *pipeListener) dial() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || len(l.backlog) == cap(l.backlog) {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	l.backlog <- far
	return near, nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.backlog; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.closed = true
		close(l.backlog)
		for conn := range l.backlog {
			_ = conn.Close()
		}
	}
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
