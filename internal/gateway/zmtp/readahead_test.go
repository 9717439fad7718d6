package zmtp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zeromq/zmq4"
)

var ping = frame(flagCommand, "\x04PING\x00\x00")

// sink serves PUSH peers through a ReadAhead.
func sink(t *testing.T, cfg Config, handle func([][]byte), skipped func(error)) (s echoServer, ended <-chan error) {
	endpoint, err := Resolve(anyPort)
	must(t, err)
	var reader ReadAhead
	errs := make(chan error, 1)
	cfg.Type = zmq4.Pull
	s.Server, err = Listen(endpoint, ServerConfig{Config: cfg, Serve: func(ctx context.Context, c *Conn) error {
		errs <- reader.Serve(ctx, c, handle, skipped)
		return nil
	}})
	must(t, err)
	t.Cleanup(s.Close)
	return s, errs
}

func TestAMessageBeyondTheLimitsIsSkipped(t *testing.T) {
	for name, m := range mechanisms {
		t.Run(name, func(t *testing.T) {
			var got []string
			var skipped []error
			s, ended := sink(t, Config{Security: m.server, MaxMessageBytes: 1000, MaxFrames: 4},
				func(frames [][]byte) { got = append(got, string(bytes.Join(frames, []byte("|")))) },
				func(err error) { skipped = append(skipped, err) })
			c, err := Dial(t.Context(), s.Endpoint(), Config{Type: zmq4.Push, Security: m.client})
			must(t, err)
			small, half, large := []byte("x"), make([]byte, 600), make([]byte, 200_000)
			beyond := [][][]byte{{large}, {small, large, small, small}, {half, half}, {half, half, large}, {small, nil, nil, nil, small, small}}
			for _, frames := range beyond {
				must(t, c.Send(frames...))
				must(t, c.Send([]byte("a"), nil, nil, []byte("b")))
			}
			c.Close()
			if err := <-ended; err != io.EOF || strings.Join(got, " ")+" " != strings.Repeat("a|||b ", len(beyond)) {
				t.Fatalf("got %q and %v", got, err)
			}
			if len(skipped) != len(beyond) || !errors.Is(skipped[0], ErrTooLarge) {
				t.Fatalf("skipped %v", skipped)
			}
		})
	}
}

func TestAResetIsReported(t *testing.T) {
	arrived := make(chan struct{})
	s, ended := sink(t, Config{}, func([][]byte) { close(arrived) }, nil)
	socket := s.raw(t, greeting("NULL")+ready("PUSH")+frame(0, "a"))
	<-arrived
	must(t, socket.(*net.TCPConn).SetLinger(0))
	socket.Close()
	wantError(t, <-ended, "may be lost")
}

// stalledSink serves one peer, whose messages are handled only after resume. It is
// for a synctest bubble.
func stalledSink(t *testing.T, reader *ReadAhead) (far net.Conn, pongs *atomic.Int64, resume func() (handled int)) {
	c, far := piped(t, Config{Type: zmq4.Pull}, "PUSH")
	pongs = new(atomic.Int64)
	go func() {
		for _, err := far.Read(make([]byte, 64)); err == nil; _, err = far.Read(make([]byte, 64)) {
			pongs.Add(1)
		}
	}()
	stall, count := make(chan struct{}), make(chan int)
	go func() {
		handled := 0
		_ = reader.Serve(t.Context(), c, func([][]byte) { <-stall; handled++ }, nil)
		count <- handled
	}()
	return far, pongs, func() int {
		close(stall)
		return <-count
	}
}

// flood writes n messages of 1 MB, and leaves.
func flood(far net.Conn, n int) {
	message := []byte(frame(0, strings.Repeat("v", 1_000_000)))
	for range n {
		_, _ = far.Write(message)
	}
	far.Close()
}

func TestReadingAheadIsLimitedAndKeepsAPeerAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reader ReadAhead
		reader.bytes.Add(maxAheadBytes - 2*roundBytes) // as if other peers had taken that
		far, pongs, resume := stalledSink(t, &reader)
		time.Sleep(time.Second)
		_, _ = io.WriteString(far, ping)
		go flood(far, 50)
		for range 20 {
			before := pongs.Load()
			if time.Sleep(time.Second); pongs.Load() == before {
				t.Error("a whole interval passed with no PONG")
			}
		}
		if held := reader.bytes.Load(); held > maxAheadBytes+2<<20 {
			t.Errorf("%d bytes are held", held)
		}
		if handled := resume(); handled != 50 {
			t.Errorf("%d messages were handled", handled)
		}
	})
}

func TestAFirstPingIsFoundUnderBackPressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reader ReadAhead
		reader.bytes.Add(sharedBytes)
		far, pongs, resume := stalledSink(t, &reader)
		_, _ = io.WriteString(far, frame(0, strings.Repeat("v", 2*ownBytes)))
		const interval = 2 * time.Second
		time.Sleep(interval)
		if pongs.Load() != 0 {
			t.Error("a peer that had sent no PING got a PONG")
		}
		feed(far, frame(0, "ahead of it"), ping)
		if time.Sleep(interval); pongs.Load() != 1 {
			t.Errorf("the PING got %d PONGs in its interval", pongs.Load())
		}
		far.Close()
		resume()
	})
}
