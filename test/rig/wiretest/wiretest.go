// Package wiretest is a Kafka client for tests that sends exactly what it is
// told: one connection, any version, no retries.
package wiretest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// ClientID is in the header of every request, unless a Conn has its own. It sees all
// that its rights allow.
const ClientID = "wiretest" + delaymsg.ReaderSuffix

// waitTimeout is generous, since it only decides how soon a broken test fails.
const waitTimeout = 45 * time.Second

// Conn fails its test on any error.
type Conn struct {
	net.Conn
	ClientID       string // empty for the package's
	t              testing.TB
	sent, answered int32 // correlation ids
}

// Dial returns a connection that is closed when t ends.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	return Over(t, socket)
}

// Over is Dial for a connection that is made already, such as one with TLS.
func Over(t testing.TB, socket net.Conn) *Conn {
	t.Helper()
	t.Cleanup(func() { socket.Close() })
	if err := socket.SetDeadline(time.Now().Add(waitTimeout)); err != nil {
		t.Fatal(err)
	}
	return &Conn{Conn: socket, t: t}
}

// Frame encodes a request, at the version that it has.
func Frame(req kmsg.Request, correlationID int32) []byte { return frame(ClientID, req, correlationID) }

func frame(clientID string, req kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, correlationID)
}

// SendBytes sends anything at all.
func (c *Conn) SendBytes(data []byte) {
	c.t.Helper()
	if _, err := c.Write(data); err != nil {
		c.t.Fatalf("sending: %v", err)
	}
}

// Send sends requests in one write. Correlation ids count up from 0.
func (c *Conn) Send(reqs ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, req := range reqs {
		frames = append(frames, frame(cmp.Or(c.ClientID, ClientID), req, c.sent)...)
		c.sent++
	}
	c.SendBytes(frames)
}

// Skip notes that the oldest unanswered request gets no response.
func (c *Conn) Skip() { c.answered++ }

// ReceiveBody returns the undecoded response to req, which must be the oldest
// unanswered request.
func (c *Conn) ReceiveBody(req kmsg.Request) []byte {
	c.t.Helper()
	var size uint32
	if err := binary.Read(c, binary.BigEndian, &size); err != nil {
		c.t.Fatalf("awaiting response %d: %v", c.answered, err)
	}
	frame, err := io.ReadAll(io.LimitReader(c, int64(size)))
	if err != nil || len(frame) < int(size) {
		c.t.Fatalf("read %d of a response's %d bytes: %v", len(frame), size, err)
	}
	if id := int32(binary.BigEndian.Uint32(frame)); id != c.answered {
		c.t.Fatalf("got response %d, want %d", id, c.answered)
	}
	c.answered++
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		return frame[5:]
	}
	return frame[4:]
}

// Receive is ReceiveBody, decoded.
func Receive[R kmsg.Response](c *Conn, req kmsg.Request) R {
	c.t.Helper()
	resp := req.ResponseKind()
	if err := resp.ReadFrom(c.ReceiveBody(req)); err != nil {
		c.t.Fatalf("decoding %s version %d: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), err)
	}
	return resp.(R)
}

// Ask sends a request and returns its response.
func Ask[R kmsg.Response](c *Conn, req kmsg.Request) R {
	c.t.Helper()
	c.Send(req)
	return Receive[R](c, req)
}

// AwaitClose fails unless the server closes the connection with nothing more to say.
func (c *Conn) AwaitClose() {
	c.t.Helper()
	if n, err := io.Copy(io.Discard, c); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("want a closed connection, got %d bytes and error %v", n, err)
	}
}
