package zeromq

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
)

// A rawPeer speaks ZMTP 3.1 frame by frame, to do what libzmq does and when it does.
type rawPeer struct {
	net.Conn
	in *bufio.Reader
	t  testing.TB
}

const (
	moreFlag    = 1
	longFlag    = 2
	commandFlag = 4
)

func rawFrame(flags byte, body string) string {
	if len(body) < 256 {
		return string([]byte{flags, byte(len(body))}) + body
	}
	return string(binary.BigEndian.AppendUint64([]byte{flags | longFlag}, uint64(len(body)))) + body
}

var rawPing = rawFrame(commandFlag, "\x04PING\x00\x00")

func dialRaw(t testing.TB, g *Gateway, socket zmq4.SocketType) rawPeer {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(endpointFor(g, socket), "tcp://"))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	p := rawPeer{conn, bufio.NewReader(conn), t}
	p.write("\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01NULL" + strings.Repeat("\x00", 48))
	p.write(rawFrame(commandFlag, "\x05READY\x0bSocket-Type\x00\x00\x00\x04"+string(socket)))
	_, err = p.in.Discard(64)
	must(t, err)
	p.frame()
	return p
}

func (p rawPeer) write(data string) {
	p.t.Helper()
	_, err := io.WriteString(p.Conn, data)
	must(p.t, err)
}

func (p rawPeer) frame() (flags byte, body string) {
	p.t.Helper()
	next := func(n uint64) []byte {
		data := make([]byte, n)
		_, err := io.ReadFull(p.in, data)
		must(p.t, err)
		return data
	}
	if flags = next(1)[0]; flags&longFlag != 0 {
		return flags, string(next(binary.BigEndian.Uint64(next(8))))
	}
	return flags, string(next(uint64(next(1)[0])))
}

// nextValue answers PINGs, and returns the last frame of the next message.
func (p rawPeer) nextValue() string {
	p.t.Helper()
	for {
		switch flags, body := p.frame(); {
		case strings.HasPrefix(body, "\x04PING") && flags&commandFlag != 0:
			p.write(rawFrame(commandFlag, "\x04PONG"+body[7:]))
		case flags&(commandFlag|moreFlag) == 0:
			return body
		}
	}
}
