package zmtp

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zeromq/zmq4"
)

func numberedCommand(name string, n byte) string {
	return frame(flagCommand, name+"\x00\x00\x00\x00\x00\x00\x00"+string([]byte{n}))
}

func pong(n byte) string { return numberedCommand("\x04PONG", n) }

// tracked sends two messages to a peer. It is for a synctest bubble.
func tracked(t *testing.T, heartbeats bool) (tracker *Tracker, far net.Conn, arrived *atomic.Int64) {
	c, far := piped(t, Config{Type: zmq4.Push}, "PULL")
	c.heartbeats, arrived = heartbeats, new(atomic.Int64)
	tracker = Track(c, func(n int) { arrived.Add(int64(n)) })
	go func() { _, _ = c.Recv() }()
	go func() { _ = tracker.Send([][]byte{[]byte("a")}, [][]byte{[]byte("b")}) }()
	if ping := "\x04PING\x00\x00"; heartbeats {
		expectBytes(t, far, numberedCommand(ping, 0)+frame(0, "a")+numberedCommand(ping, 1)+frame(0, "b")+numberedCommand(ping, 2))
	} else {
		expectBytes(t, far, frame(0, "a")+frame(0, "b"))
	}
	synctest.Wait()
	return tracker, far, arrived
}

func TestWhatATrackerKnows(t *testing.T) {
	for name, c := range map[string]struct {
		old         bool // the peer speaks ZMTP 3.0
		sends       string
		silence     time.Duration
		end         error
		arrived     int64
		undelivered bool
	}{
		"an old peer":             {old: true, end: io.EOF, arrived: 2},
		"no answer at all":        {silence: time.Minute, end: io.EOF, arrived: 2},
		"an answer to no PING":    {sends: pong(0) + pong(3) + frame(flagCommand, "\x04PONG"), silence: time.Minute, end: io.EOF},
		"a peer that just leaves": {sends: ping + pong(1), end: io.EOF, arrived: 1},
		"a heartbeat timeout":     {sends: pong(1) + ping, end: io.EOF, arrived: 1, undelivered: true},
		"an end after a silence":  {sends: pong(1) + ping, silence: time.Minute, end: io.EOF, arrived: 1},
		"a link that fails":       {sends: pong(1) + ping, end: os.ErrDeadlineExceeded, arrived: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tracker, far, arrived := tracked(t, !c.old)
				feed(far, c.sends)
				time.Sleep(c.silence)
				synctest.Wait()
				if undelivered := tracker.End(c.end); undelivered != c.undelivered || arrived.Load() != c.arrived {
					t.Errorf("%d arrived, and undelivered is %t", arrived.Load(), undelivered)
				}
			})
		})
	}
}

func TestAPeerWithNoHeartbeatGetsOnePingForARun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, far, _ := tracked(t, true)
		feed(far, pong(2))
		time.Sleep(firstPingTimeout)
		go func() { _ = tracker.Send([][]byte{[]byte("c")}, [][]byte{[]byte("d")}) }()
		expectBytes(t, far, frame(0, "c")+frame(0, "d")+numberedCommand("\x04PING\x00\x00", 4))
		feed(far, ping)
		synctest.Wait()
		if tracker.End(io.EOF) {
			t.Error("the first of the run may have arrived")
		}
	})
}
