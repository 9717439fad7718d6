package zmtp

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestABadPeerCostsOnlyItsConnection(t *testing.T) {
	s := startEcho(t, anyPort, ServerConfig{})
	good := s.dial(t, nil)
	for _, bad := range []struct{ input, cause string }{
		{"GET / HTTP/1.1\r\n", "does not speak ZMTP 3"},
		{"\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x01", "does not speak ZMTP 3"},
		{greeting("PLAIN"), `uses the security "PLAIN"`},
		{greeting("NULL") + ready("TOASTER"), `unknown socket type "TOASTER"`},
		{greeting("NULL") + ready("PUB"), "not compatible"},
		{greeting("NULL") + frame(flagCommand, "\x05READY\x0bSocket-Type\x00\x00"), "cut short"},
		{greeting("NULL") + frame(flagCommand, "\x05READY\x01a\xff\xff\xff\xff"), "cut short"},
		{greeting("NULL") + frame(flagCommand, ""), "in place of READY"},
		{greeting("NULL") + "\x06\x00\x00\x00\x01\x00\x00\x00\x00", "too large"},
		{opened + "\x02\xff\xff\xff\xff\xff\xff\xff\xff", "limit is 1048576 bytes"},
		{opened + "\x06\x00\x00\x00\x00\x00\x01\x00\x00", "limit for a command"},
		{opened + strings.Repeat(frame(flagMore, ""), DefaultMaxFrames), "limit is 1024 frames"},
		{opened + "\x80\x00", "unknown flags"},
		{opened + frame(flagCommand|flagMore, "\x04PING\x00\x00"), "more than one frame"},
		{opened + frame(flagCommand, "\x04PING"), "no time to live"},
		{opened + frame(flagCommand, "\x09PING"), "no name"},
	} {
		socket := s.raw(t, bad.input)
		wantError(t, <-s.dropped, bad.cause)
		_, _ = io.Copy(io.Discard, socket) // returns once the server has closed it
		roundTrip(t, good, []byte(bad.cause))
	}
}

func TestASilentPeerIsDropped(t *testing.T) {
	s := startEcho(t, anyPort, ServerConfig{Config: Config{HandshakeTimeout: 20 * time.Millisecond}})
	for _, input := range []string{"", greeting("NULL")} {
		s.raw(t, input)
		wantError(t, <-s.dropped, "not done within 20ms")
	}
}

func TestSilentPeersCannotFillAnEndpoint(t *testing.T) {
	s := startEcho(t, anyPort, ServerConfig{MaxPeers: 2, Config: Config{HandshakeTimeout: time.Hour}})
	s.raw(t, "")
	s.raw(t, "")
	var good [2]*Conn
	for i := range good {
		good[i] = s.dial(t, nil)
		wantError(t, <-s.dropped, "limit of 2 connections")
		roundTrip(t, good[i], []byte("in"))
	}
	if _, err := Dial(t.Context(), s.Endpoint(), good[0].cfg); err == nil {
		t.Fatal("a third peer got in")
	}
	wantError(t, <-s.dropped, "limit of 2 connections")
	roundTrip(t, good[0], []byte("still in"))

	good[1].Close()
	wait.For(t, "the place to be free", func() bool {
		c, err := Dial(t.Context(), s.Endpoint(), good[0].cfg)
		return err == nil && c.Close() == nil
	})
}

func TestEndpoints(t *testing.T) {
	for text, local := range map[string]bool{
		"tcp://127.0.0.1:5555": true, "TCP://localhost:*": true, "tcp://[::1]:1": true, "ipc:///run/a": true,
		"tcp://*:5555": false, "tcp://0.0.0.0:5555": false, "tcp://[::]:5555": false, "tcp://192.0.2.1:5555": false,
	} {
		if e, err := Resolve(text); err != nil || e.Local() != local {
			t.Errorf("%s: got %v and %v, want local=%v", text, e, err, local)
		}
	}
	for _, text := range []string{"", "127.0.0.1:5555", "tcp://:5555", "tcp://host", "tcp://127.0.0.1:65536", "udp://127.0.0.1:1", "ipc://"} {
		_, err := Resolve(text)
		wantError(t, err, "is not an endpoint")
	}
}

func TestOnlyAnAbandonedSocketFileIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	abandoned, err := net.ListenUnix("unix", &net.UnixAddr{Name: "socket"})
	must(t, err)
	abandoned.SetUnlinkOnClose(false)
	abandoned.Close()
	s := startEcho(t, "ipc://socket", ServerConfig{})
	must(t, os.WriteFile("file", nil, 0o600))
	for _, taken := range []string{"ipc://socket", "ipc://file"} {
		endpoint, err := Resolve(taken)
		must(t, err)
		_, err = Listen(endpoint, ServerConfig{})
		wantError(t, err, "in use")
	}
	roundTrip(t, s.dial(t, nil), []byte("hello"))
}
