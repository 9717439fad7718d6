package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// AnyNode stands for a broker whose id is not known yet.
const AnyNode = -1

const (
	// greetingLane carries one call and its reply, between any two brokers.
	greetingLane Lane = 255

	// greetingTimeout leaves time to greet an applicant back, and to admit it.
	greetingTimeout  = 10*time.Second + 12*MaxRoundTrip
	maxGreetingBytes = 1 << 20
)

// Greet sends a greeting to the broker at addr, and returns its own. It works
// before Join, and between strangers.
func (m *Mesh) Greet(ctx context.Context, node int32, addr string, greeting []byte) ([]byte, error) {
	conn, err := m.connect(ctx, node, addr, greetingLane)
	if err != nil {
		return nil, err
	}
	defer hangUp(conn)
	defer context.AfterFunc(ctx, func() { hangUp(conn) })()
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	if err := newFrameWriter(conn).write(ctx, 0, kindReply, greeting, nil); err != nil {
		return nil, err
	}
	theirs, err := readSmallFrame(conn)
	return theirs.Head, err
}

func (m *Mesh) serveGreeting(conn net.Conn, endHandshake func() bool) error {
	theirs, err := readSmallFrame(conn)
	if err != nil {
		return err
	}
	if !m.greetings.TryAcquire(1) {
		return errors.New("too many greetings are under way")
	}
	defer m.greetings.Release(1)
	endHandshake()
	ctx, cancel := context.WithTimeout(m.ctx, greetingTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { hangUp(conn) })()
	ours, err := m.cfg.Greeted(ctx, theirs.Head)
	if err != nil {
		return err
	}
	return newFrameWriter(conn).write(ctx, 0, kindReply, ours, nil)
}

// readSmallFrame reads a frame after which the peer waits for an answer or a call.
func readSmallFrame(conn net.Conn) (frame, error) {
	in := newFrameReader(conn)
	size, err := in.next()
	if err != nil {
		return frame{}, err
	}
	if size > maxGreetingBytes {
		return frame{}, fmt.Errorf("a greeting of %d bytes is over the limit of %d", size, maxGreetingBytes)
	}
	return in.rest(size)
}
