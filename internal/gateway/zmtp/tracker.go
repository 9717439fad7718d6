package zmtp

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// probeTimeout is how long a peer has to show that it answers PINGs.
	probeTimeout = 2 * time.Second

	// A peer that has sent no PING by firstPingTimeout is taken to have no heartbeat.
	firstPingTimeout = time.Minute
)

// A Tracker sends messages, and learns which have reached the peer's library. A
// PING with the number sent so far follows them, and the library answers that only
// once it has queued them for the program.
//
// Each answer costs the peer a system call. So only if it may have a heartbeat,
// which End needs, does every message get a PING of its own.
//
// If a peer knows no heartbeats, or does not answer them, its messages count as
// arrived once they are written.
type Tracker struct {
	c       *Conn
	arrived func(n int)
	probe   *time.Timer // the sender's; nil until it sends a PING

	mu              sync.Mutex
	sent, confirmed uint64
	grouped         uint64 // the last message of a run that shared a PING
	beats           bool   // the peer has sent a PING
	capable         bool   // the peer's greeting or a PING says that it knows heartbeats
	answers         bool   // it has answered a PING
	mute            bool   // it has not, and its time for that is over
	stuck           bool   // since its last PONG it has sent a PING, with messages unconfirmed
}

// Track must come before the first Recv, and some goroutine must go on calling
// that. arrived is told how many further messages have arrived, one call at a
// time, and must not call the Tracker.
func Track(c *Conn, arrived func(n int)) *Tracker {
	t := &Tracker{c: c, arrived: arrived, capable: c.heartbeats}
	c.onPing, c.onPong = t.pinged, t.ponged
	if tcp, ok := c.socket.(*net.TCPConn); ok && !c.heartbeats {
		_ = tcp.SetWriteBuffer(bufferBytes) // or the kernel takes megabytes that never arrive
	}
	return t
}

// Send writes messages. One goroutine at a time may call it.
func (t *Tracker) Send(messages ...[][]byte) error {
	t.mu.Lock()
	number, ping := t.sent, t.capable && !t.mute
	t.sent += uint64(len(messages))
	each := t.beats || time.Since(t.c.pulse.opened) < firstPingTimeout
	if !each {
		t.grouped = t.sent
	}
	t.mu.Unlock()
	if ping && t.probe == nil {
		// This PING is answered even if the peer has no room for a message.
		t.probe = time.AfterFunc(probeTimeout, t.giveUp)
		t.c.queuePing(number)
	}
	for i, frames := range messages {
		_ = t.c.Queue(frames...) // Flush repeats the error
		if number++; ping && (each || i == len(messages)-1) {
			t.c.queuePing(number)
		}
	}
	err := t.c.Flush()
	if err == nil && !ping {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.confirm(number)
	}
	return err
}

func (t *Tracker) giveUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mute = !t.answers; t.mute {
		t.confirm(t.sent)
	}
}

func (t *Tracker) confirm(number uint64) {
	if number > t.confirmed {
		t.arrived(int(number - t.confirmed))
		t.confirmed = number
	}
}

func (t *Tracker) pinged(echo []byte) {
	t.c.answerSoon(echo)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.beats, t.capable, t.stuck = true, true, t.confirmed < t.sent
}

func (t *Tracker) ponged(echo []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(echo) == 8 && binary.BigEndian.Uint64(echo) <= t.sent {
		t.answers, t.mute, t.stuck = true, false, false
		t.confirm(binary.BigEndian.Uint64(echo))
	}
}

// End follows the last Send and the Recv that failed with cause. It reports
// whether the messages that are unconfirmed are known not to have arrived.
//
// That is so if the peer went on sending PINGs, but answered none of ours, until it
// hung up. libzmq does this when its program has let the receive queue fill: it
// stops reading, so that no PONG can reach it, and its heartbeat times out. After
// any other end, the peer's last answers may have been lost.
func (t *Tracker) End(cause error) (undelivered bool) {
	if t.probe != nil {
		t.probe.Stop()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.arrived = func(int) {} // the timer may have fired
	hungUp := errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET)
	heardLately := time.Since(t.c.pulse.last) <= 2*t.c.pulse.interval+time.Second
	return t.answers && t.stuck && t.confirmed >= t.grouped && hungUp && heardLately
}

// queuePing buffers a PING with no time to live, and a number as its context.
func (c *Conn) queuePing(number uint64) {
	const head = "\x04PING\x00\x00"
	c.writing.Lock()
	defer c.writing.Unlock()
	c.queueFrame(flagCommand, binary.BigEndian.AppendUint64([]byte(head), number))
}
