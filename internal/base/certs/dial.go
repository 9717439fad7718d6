package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// handshakeTimeout bounds a handshake on either side.
const handshakeTimeout = 10 * time.Second

// ErrHungUp is how a port without TLS answers a handshake, but so does a broker
// that is stopping.
var ErrHungUp = errors.New("TLS: it hung up on the handshake, as a port without TLS does")

// hungUp is ErrHungUp that also matches io.EOF, which callers retry.
type hungUp struct{}

func (hungUp) Error() string        { return ErrHungUp.Error() }
func (hungUp) Is(target error) bool { return target == ErrHungUp || target == io.EOF }

// Handshake starts TLS as the client on plain, which leads to address. It
// closes plain if it fails.
func Handshake(ctx context.Context, plain net.Conn, address string, cfg *tls.Config) (net.Conn, error) {
	if cfg.ServerName == "" {
		cfg = cfg.Clone()
		cfg.ServerName, _, _ = net.SplitHostPort(address)
	}
	conn := tls.Client(plain, cfg)
	_ = plain.SetDeadline(time.Now().Add(handshakeTimeout))
	err := conn.HandshakeContext(ctx)
	if err == nil {
		_ = plain.SetDeadline(time.Time{})
		return dialed{conn}, nil
	}
	_ = plain.Close()
	if isHangUp(err) {
		return nil, hungUp{}
	}
	return nil, explain(err)
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

type dialed struct{ *tls.Conn }

// Read explains a refusal of our certificate, which in TLS 1.3 arrives after
// the client's handshake is over.
func (c dialed) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		err = explain(err)
	}
	return n, err
}

// Close sends no closing alert, which could wait on a peer that has stopped
// reading. Messages are framed, so a cut is noticed without it.
func (c dialed) Close() error { return c.NetConn().Close() }
