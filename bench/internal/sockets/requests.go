package sockets

import (
	"context"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

// requests is the topic of REQ/REP. Each requester reads its own replies, so the
// topic's one receiver only hands out the taps.
type requests struct {
	link
	requesters []*requester
	listening  chan struct{} // closed once each has its tap
}

func (r *requests) Sender(context.Context) (load.Sender, error) {
	c, err := r.dialIn()
	if err != nil {
		return nil, err
	}
	q := &requester{conn: c, value: make([]byte, r.spec.Size), overdue: time.AfterFunc(replyTimeout, func() { c.Close() })}
	q.overdue.Stop()
	r.requesters = append(r.requesters, q)
	return q, nil
}

func (r *requests) Receiver(context.Context, int, int) (load.Receiver, error) { return r, nil }

func (r *requests) Receive(_ context.Context, newTap func() *load.Tap) error {
	for _, q := range r.requesters {
		q.tap = newTap()
	}
	close(r.listening)
	return nil
}

func (*requests) Close() {}

func (r *requests) Fence(ctx context.Context) error {
	select {
	case <-r.listening:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A requester is a REQ socket: it has one request out at a time.
type requester struct {
	conn    *zmtp.Conn
	tap     *load.Tap
	value   []byte
	overdue *time.Timer
}

func (q *requester) Send(b *load.Burst) {
	for i := range b.Count {
		b.Fill(i, q.value)
		b.Answer(1, q.roundTrip())
	}
}

func (q *requester) roundTrip() error {
	q.overdue.Reset(replyTimeout)
	_ = q.conn.Send(nil, q.value) // Recv reports a broken connection
	frames, err := q.conn.Recv()
	switch {
	case !q.overdue.Stop():
		return fmt.Errorf("no reply came within %v", replyTimeout)
	case err != nil:
		return err
	}
	q.tap.Begin(0)
	q.tap.Record(frames[len(frames)-1])
	q.tap.Done(0)
	return nil
}

func (q *requester) Close() { q.conn.Close() }
