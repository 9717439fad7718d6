package zmtp

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
)

// tape is a socket that plays its input, and records what is written.
type tape struct {
	net.Conn
	io.Reader
	written bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)     { return t.Reader.Read(p) }
func (t *tape) Write(p []byte) (int, error)    { return t.written.Write(p) }
func (*tape) Close() error                     { return nil }
func (*tape) SetDeadline(time.Time) error      { return nil }
func (*tape) SetReadDeadline(time.Time) error  { return nil }
func (*tape) SetWriteDeadline(time.Time) error { return nil }

// FuzzFrames checks that no input passes the limits or takes memory beyond them,
// and that a message which is accepted reads the same once written.
func FuzzFrames(f *testing.F) {
	f.Add([]byte(frame(flagMore, "a")+frame(flagCommand, "\x04PING\x00\x01x")+frame(0, strings.Repeat("b", 299))), false)
	f.Add([]byte(frame(flagCommand, "\x09SUBSCRIBEa")+"\x02\x7f\xff\xff\xff\xff\xff\xff\xff"), false)
	f.Add([]byte("\x01one\n\x02\x04PING\x00\x00\n\x00two"), true)
	cfg := Config{Type: zmq4.Pub, MaxMessageBytes: 300, MaxFrames: 4}
	f.Fuzz(func(t *testing.T, input []byte, boxed bool) {
		socket := &tape{}
		c := newConn(socket, cfg)
		defer c.Close()
		if boxed {
			// Each line is sealed, since no mutation would get past a box.
			c.curve = &session{key: new(sharedKey), sendPrefix: serverNonce, recvPrefix: clientNonce}
			peer := &session{key: c.curve.key}
			var sealed string
			for line := range bytes.SplitSeq(input, []byte("\n")) {
				sealed += frame(0, string(peer.sealCounted([]byte(messageCommand), clientNonce, line)))
			}
			input = []byte(sealed)
		}
		socket.Reader = bytes.NewReader(input)
		for {
			frames, err := c.Recv()
			if held := cap(c.arena) + cap(c.boxed); held > 6*maxCommandBytes {
				t.Fatalf("%d bytes are held", held)
			}
			if err != nil {
				return
			}
			size := len(bytes.Join(frames, nil))
			if subscription := len(frames) == 1 && size > 0 && frames[0][0] <= 1; subscription {
				continue // it may have come as a command, which has its own limit
			}
			if len(frames) == 0 || len(frames) > cfg.MaxFrames || size > cfg.MaxMessageBytes {
				t.Fatalf("%d frames of %d bytes passed", len(frames), size)
			}
			loop := &tape{}
			loop.Reader = &loop.written
			again := newConn(loop, cfg)
			must(t, again.Send(frames...))
			if got, err := again.Recv(); err != nil || !slices.EqualFunc(got, frames, bytes.Equal) {
				t.Fatalf("%q came back as %q, %v", frames, got, err)
			}
		}
	})
}

// FuzzHandshake checks that no input panics, or gets in without credentials.
func FuzzHandshake(f *testing.F) {
	f.Add([]byte(ready("PAIR")))
	f.Add([]byte(frame(flagCommand, "\x05HELLO\x03ann\x06sesame") + frame(flagCommand, "\x08INITIATE\x0bSocket-Type\x00\x00\x00\x04PAIR")))
	hello := &tape{Reader: strings.NewReader(greeting("CURVE"))}
	_, _ = Open(hello, Config{Type: zmq4.Pair, Security: mechanisms["CURVE"].client})
	f.Add(append(hello.written.Bytes()[greetingBytes:], frame(flagCommand, "\x08INITIATE"+strings.Repeat("x", 300))...))
	f.Fuzz(func(t *testing.T, input []byte) {
		for name, m := range mechanisms {
			for side, security := range map[string]Security{"server": m.server, "client": m.client} {
				_, err := Open(&tape{Reader: strings.NewReader(greeting(name) + string(input))}, Config{Type: zmq4.Pair, Security: security})
				guarded := name == "CURVE" || name == "PLAIN" && side == "server" && !bytes.Contains(input, []byte("\x03ann\x06sesame"))
				if err == nil && guarded {
					t.Fatalf("the %s %s accepted it", name, side)
				}
			}
		}
	})
}

func TestMemoryFollowsWhatArrives(t *testing.T) {
	c := newConn(&tape{Reader: strings.NewReader("\x02\x00\x00\x00\x00\x03\x00\x00\x00 48 MiB are to come")}, Config{MaxMessageBytes: 64 << 20})
	if _, err := c.Recv(); err != io.ErrUnexpectedEOF || cap(c.arena) > 2*bufferBytes {
		t.Fatalf("got %v, with %d bytes held", err, cap(c.arena))
	}
}
