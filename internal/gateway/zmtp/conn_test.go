package zmtp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zeromq/zmq4"
)

func TestMessagesSurviveEveryMechanism(t *testing.T) {
	for name, m := range mechanisms {
		t.Run(name, func(t *testing.T) {
			s := startEcho(t, anyPort, ServerConfig{Config: Config{Security: m.server}})
			s.dial(t, m.client).Close() // a mechanism serves more than one connection
			c := s.dial(t, m.client)
			for _, size := range []int{0, 1, 222, 223, 255, 256, bufferBytes - 1, bufferBytes, DefaultMaxMessageBytes - 5} {
				roundTrip(t, c, []byte("topic"), nil, bytes.Repeat([]byte{byte(size)}, size), nil)
			}
			roundTrip(t, c, make([][]byte, DefaultMaxFrames)...)

			_ = c.Send([]byte("x"), make([]byte, DefaultMaxMessageBytes))
			if err := <-s.dropped; !errors.Is(err, ErrTooLarge) {
				t.Fatalf("one byte over the limit: %v", err)
			}
		})
	}
}

func TestStockSocketIsUnderstood(t *testing.T) {
	s := startEcho(t, anyPort, ServerConfig{})
	stock, err := zmq4.Open(s.raw(t, ""), stockNull{}, zmq4.Pair, nil, false, nil)
	must(t, err)
	must(t, stock.SendMsg(zmq4.NewMsgFrom([]byte("a"), bytes.Repeat([]byte("b"), 300))))
	reply, err := stock.RecvMsg()
	must(t, err)
	if got := string(reply.Bytes()); len(reply.Frames) != 2 || got != "a"+strings.Repeat("b", 300) {
		t.Fatalf("got %q", reply.Frames)
	}
}

// stockNull is NULL through zmq4's own commands and metadata.
type stockNull struct{}

func (stockNull) Type() zmq4.SecurityType                    { return zmq4.NullSecurity }
func (stockNull) Encrypt(w io.Writer, b []byte) (int, error) { return w.Write(b) }
func (stockNull) Decrypt(w io.Writer, b []byte) (int, error) { return w.Write(b) }

func (stockNull) Handshake(c *zmq4.Conn, _ bool) error {
	metadata, _ := c.Meta.MarshalZMTP()
	sendErr := c.SendCmd(zmq4.CmdReady, metadata)
	cmd, err := c.RecvCmd()
	return errors.Join(sendErr, err, c.Peer.Meta.UnmarshalZMTP(cmd.Body))
}

// piped returns a connection, and the other end of it with the handshake done.
// It is for a synctest bubble.
func piped(t *testing.T, cfg Config, peerType string) (*Conn, net.Conn) {
	near, far := net.Pipe()
	go func() {
		for _, part := range []string{greeting("NULL"), "", ready(peerType)} {
			if _, _ = far.Read(make([]byte, 256)); part != "" {
				_, _ = io.WriteString(far, part)
			}
		}
	}()
	c, err := Open(near, cfg)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c, far
}

func feed(far net.Conn, parts ...string) {
	go func() { _, _ = io.WriteString(far, strings.Join(parts, "")) }()
}

func expectBytes(t *testing.T, far net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(far, got); err != nil || string(got) != want {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func expectMessage(t *testing.T, c *Conn, want string) {
	t.Helper()
	frames, err := c.Recv()
	if got := string(bytes.Join(frames, []byte("|"))); err != nil || got != want {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func TestHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t, Config{Type: zmq4.Pull}, "PUSH")
		feed(far, frame(flagMore, "a"), frame(flagCommand, "\x04PING\x00\x140123456789abcdefTOO LONG"), frame(flagCommand, "\x03NEW"), frame(0, "b"))
		expectMessage(t, c, "a|b")
		expectBytes(t, far, frame(flagCommand, "\x04PONG0123456789abcdef"))

		// Nothing calls Recv now, as under back-pressure.
		for range 50 {
			expectBytes(t, far, frame(flagCommand, "\x04PONG"))
		}

	})
}

func TestTimeToLiveEndsWithTheNextTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t, Config{Type: zmq4.Pull}, "PUSH")
		go func() { _, _ = io.Copy(io.Discard, far) }()
		ping := frame(flagCommand, "\x04PING\x00\x14")
		go func() {
			for _, writes := range [][]string{{ping + frame(0, "with it")}, {ping, frame(0, "after it")}, {ping}} {
				time.Sleep(time.Hour)
				for _, data := range writes {
					_, _ = io.WriteString(far, data)
				}
			}
		}()
		expectMessage(t, c, "with it")
		expectMessage(t, c, "after it")
		start := time.Now()
		_, err := c.Recv()
		wantError(t, err, "sent nothing for 2s")
		if waited := time.Since(start); waited != time.Hour+2*time.Second {
			t.Fatalf("the last PING came after an hour, with 2 s to live, and Recv failed after %v", waited)
		}
	})
}

func TestOnlyAStallIsTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t, Config{Type: zmq4.Pair}, "PAIR")
		go func() {
			for _, b := range []byte(frame(0, "slow")) {
				time.Sleep(defaultStallTimeout - time.Second)
				_, _ = far.Write([]byte{b})
			}
			time.Sleep(time.Hour)
			feed(far, frame(0, "after an idle hour"), frame(flagMore, "half"))
			for range len(frame(0, "taken slowly")) {
				time.Sleep(defaultStallTimeout - time.Second)
				_, _ = far.Read(make([]byte, 1))
			}
		}()
		expectMessage(t, c, "slow")
		expectMessage(t, c, "after an idle hour")
		must(t, c.Send([]byte("taken slowly")))
		wantError(t, c.Send([]byte("never taken")), "read nothing for 1m0s")
		_, err := c.Recv()
		wantError(t, err, "sent nothing for 1m0s")
	})
}

func TestSubscriptionsOfBothVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := piped(t, Config{Type: zmq4.Pub}, "SUB")
		feed(far, frame(0, "\x01old"), frame(flagCommand, "\x09SUBSCRIBEnew"), frame(flagCommand, "\x06CANCEL"))
		for _, want := range []string{"\x01old", "\x01new", "\x00"} {
			expectMessage(t, c, want)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, m := range mechanisms {
		b.Run(name, func(b *testing.B) {
			c := startEcho(b, anyPort, ServerConfig{Config: Config{Security: m.server}}).dial(b, m.client)
			payload := make([]byte, 64)
			b.ReportAllocs()
			for b.Loop() {
				must(b, c.Send(payload))
				_, err := c.Recv()
				must(b, err)
			}
		})
	}
}

func TestASilentPeerGetsOnlyTheStartOfTheGreeting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			_, _ = Open(near, Config{Type: zmq4.Pull})
			near.Close()
		}()
		if got, _ := io.ReadAll(far); len(got) != minorAt {
			t.Errorf("got %d bytes, want %d", len(got), minorAt)
		}
	})
}
