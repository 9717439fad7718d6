package web

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener without sockets, so that a test's clock can jump.
type pipes struct {
	conns chan net.Conn
	once  sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error   { p.once.Do(func() { close(p.conns) }); return nil }
func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }

// timedConn tells when the server hangs up.
type timedConn struct {
	net.Conn
	closed chan time.Time
}

func (c timedConn) Close() error {
	select {
	case c.closed <- time.Now():
	default:
	}
	return c.Conn.Close()
}

func TestSlowPeersAreCutOff(t *testing.T) {
	const head = "POST / HTTP/1.1\r\nHost: localhost\r\n"
	for name, c := range map[string]struct {
		cfg      Config
		sends    string
		trickles bool
		deaf     bool
		after    time.Duration
	}{
		"silence":               {after: 5 * time.Second},
		"no TLS handshake":      {cfg: Config{TLS: &tls.Config{}}, after: 5 * time.Second},
		"headers without end":   {sends: head + "Cookie: ", trickles: true, after: 5 * time.Second},
		"a body without end":    {sends: head + "Content-Length: 1000\r\n\r\n", trickles: true, after: 15 * time.Second},
		"an answer left unread": {sends: healthRequest, deaf: true, after: time.Minute},
		"no second request":     {sends: healthRequest, after: 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := &pipes{conns: make(chan net.Conn)}
				s, err := Serve(l, c.cfg)
				must(t, err)
				s.Attach(plain(1))
				var peer sync.WaitGroup
				defer peer.Wait()
				defer func() { must(t, s.Close()) }()

				near, far := net.Pipe()
				began, closed := time.Now(), make(chan time.Time, 1)
				l.conns <- timedConn{far, closed}
				if !c.deaf {
					peer.Go(func() { _, _ = io.Copy(io.Discard, near) })
				}
				peer.Go(func() {
					_, err := io.WriteString(near, c.sends)
					for err == nil && c.trickles {
						time.Sleep(700 * time.Millisecond)
						_, err = io.WriteString(near, "x")
					}
				})
				select {
				case at := <-closed:
					if took := at.Sub(began); took < c.after || took > c.after+time.Second {
						t.Errorf("closed after %v, want %v", took, c.after)
					}
				case <-time.After(time.Hour):
					t.Error("still open after an hour")
				}
			})
		})
	}
}
