package zmtp

import (
	"bytes"
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

var serverSecret, clientSecret = NewSecret(), NewSecret()

var mechanisms = map[string]struct{ server, client Security }{
	"NULL":  {},
	"PLAIN": {PlainServer(map[string]string{"ann": "sesame"}), PlainClient("ann", "sesame")},
	"CURVE": {CurveServer(serverSecret, []Key{clientSecret.Public()}), CurveClient(clientSecret, serverSecret.Public())},
}

// echoServer is a PAIR endpoint that returns each message.
type echoServer struct {
	*Server
	dropped chan error
}

func startEcho(t testing.TB, at string, cfg ServerConfig) echoServer {
	t.Helper()
	s := echoServer{dropped: make(chan error, 100)}
	cfg.Type = zmq4.Pair
	cfg.Dropped = func(_ net.Addr, cause error) { s.dropped <- cause }
	cfg.Serve = func(_ context.Context, c *Conn) error {
		for {
			frames, err := c.Recv()
			if err == nil {
				err = c.Send(frames...)
			}
			if err != nil {
				return err
			}
		}
	}
	endpoint, err := Resolve(at)
	must(t, err)
	s.Server, err = Listen(endpoint, cfg)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

const anyPort = "tcp://127.0.0.1:*"

func (s echoServer) dial(t testing.TB, security Security) *Conn {
	t.Helper()
	c, err := Dial(t.Context(), s.Endpoint(), Config{Type: zmq4.Pair, Security: security})
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// raw connects, and sends the given bytes.
func (s echoServer) raw(t testing.TB, input string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", s.listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	_, err = socket.Write([]byte(input))
	must(t, err)
	return socket
}

func roundTrip(t testing.TB, c *Conn, frames ...[]byte) {
	t.Helper()
	sent := make(chan error, 1)
	go func() { sent <- c.Send(frames...) }()
	got, err := c.Recv()
	must(t, err)
	must(t, <-sent)
	if !slices.EqualFunc(got, frames, bytes.Equal) {
		t.Fatalf("got %.20q, want %.20q", got, frames)
	}
}

func greeting(mechanism string) string {
	return "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01" + mechanism + strings.Repeat("\x00", 52-len(mechanism))
}

func frame(flags byte, body string) string { return string(appendHeader(nil, flags, len(body))) + body }

func ready(socketType string) string {
	return frame(flagCommand, "\x05READY\x0bsocket-type\x00\x00\x00"+string(appendShortString(nil, socketType)))
}

// opened is all that a PAIR peer sends before its first message.
var opened = greeting("NULL") + ready("PAIR")
