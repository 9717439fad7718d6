package certs

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// maxHandshakes bounds the handshakes under way at a port. Past it the
	// oldest is dropped, so that silent connections lock nobody out.
	maxHandshakes = 2048

	// A refused connection is read for a moment more: closing it with data
	// unread would reset it, and could cost the other side our alert.
	lingerTime  = time.Second
	lingerBytes = 64 << 10
)

// plainAlert is a fatal protocol_version alert. Kafka clients that get one know
// that the port wants TLS.
var plainAlert = []byte{21, 3, 3, 0, 2, 2, 70}

// A listener yields a *tls.Conn once its handshake is done. Each handshake has
// a goroutine of its own.
type listener struct {
	net.Listener
	config  *tls.Config
	refused func(from net.Addr, cause error)
	timeout time.Duration
	limit   int

	results chan accepted
	closed  context.Context
	close   context.CancelFunc
	start   sync.Once
	running sync.WaitGroup

	*handshakes
}

type handshakes struct {
	mu      sync.Mutex
	pending list.List // of net.Conn, oldest first
}

// ShareHandshakes puts the TLS listeners among ls under one limit. It comes before their first Accept.
func ShareHandshakes(ls ...net.Listener) {
	shared := new(handshakes)
	for _, l := range ls {
		if secure, ok := l.(*listener); ok {
			secure.handshakes = shared
		}
	}
}

type accepted struct {
	conn net.Conn
	err  error
}

func listen(plain net.Listener, config *tls.Config, refused func(net.Addr, error)) *listener {
	l := &listener{
		Listener: plain, config: config, refused: refused,
		timeout: handshakeTimeout, limit: maxHandshakes, results: make(chan accepted), handshakes: new(handshakes),
	}
	l.closed, l.close = context.WithCancel(context.Background())
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	l.start.Do(func() { l.running.Go(l.accept) })
	select {
	case next := <-l.results:
		return next.conn, next.err
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

// Close ends the handshakes under way, and waits for them.
func (l *listener) Close() error {
	l.close()
	l.start.Do(func() {})
	err := l.Listener.Close()
	l.running.Wait()
	return err
}

func (l *listener) accept() {
	for l.closed.Err() == nil {
		plain, err := l.Listener.Accept()
		if err != nil {
			l.yield(accepted{err: err}) // the caller's pause paces this loop
			continue
		}
		place := l.admit(plain)
		l.running.Go(func() {
			defer l.release(place)
			if conn := l.shakeHands(plain); conn == nil || !l.yield(accepted{conn: conn}) {
				_ = plain.Close()
			}
		})
	}
}

func (l *listener) yield(next accepted) bool {
	select {
	case l.results <- next:
		return true
	case <-l.closed.Done():
		return false
	}
}

func (l *listener) admit(plain net.Conn) *list.Element {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending.Len() >= l.limit {
		oldest := l.pending.Remove(l.pending.Front()).(net.Conn)
		_ = oldest.Close()
		l.refused(oldest.RemoteAddr(), errors.New("too many TLS handshakes are under way"))
	}
	return l.pending.PushBack(plain)
}

func (l *listener) release(place *list.Element) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending.Remove(place)
}

// shakeHands returns nil if the handshake fails.
func (l *listener) shakeHands(plain net.Conn) *tls.Conn {
	defer context.AfterFunc(l.closed, func() { _ = plain.Close() })()
	conn := tls.Server(plain, l.config)
	_ = plain.SetDeadline(time.Now().Add(l.timeout))
	err := explain(conn.Handshake())
	switch {
	case err == nil:
		_ = plain.SetDeadline(time.Time{})
		return conn
	case isHangUp(err) || errors.Is(err, net.ErrClosed):
		return nil // a probe of the port, most often
	case errors.Is(err, os.ErrDeadlineExceeded):
		l.refused(plain.RemoteAddr(), errors.New("no TLS handshake within "+l.timeout.String()))
		return nil
	case errors.Is(err, errPlain):
		_, _ = plain.Write(plainAlert)
	}
	l.refused(plain.RemoteAddr(), err)
	if tcp, ok := plain.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
	_ = plain.SetDeadline(time.Now().Add(lingerTime))
	_, _ = io.CopyN(io.Discard, plain, lingerBytes)
	return nil
}
