package sockets

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

const (
	// A probe is a rising number, and shorter than any record.
	probeBytes    = 8
	probeInterval = 5 * time.Millisecond
)

// streams is the topic of the patterns whose senders do not wait for replies.
type streams struct {
	link
	name      []byte // the frame before each value, if any
	senders   []*sender
	receivers []*receiver
	probes    uint64 // the last number used
	heard     chan struct{}
}

func (s *streams) Sender(context.Context) (load.Sender, error) {
	c, err := s.dialIn()
	if err != nil {
		return nil, err
	}
	out := &sender{conn: c, value: make([]byte, s.spec.Size)}
	out.message = s.message(out.value)
	s.senders = append(s.senders, out)
	return out, nil
}

func (s *streams) message(value []byte) [][]byte {
	if s.name == nil {
		return [][]byte{value}
	}
	return [][]byte{s.name, value}
}

func (s *streams) Receiver(context.Context, int, int) (_ load.Receiver, err error) {
	if s.heard == nil {
		s.heard = make(chan struct{}, 1)
	}
	r := &receiver{topic: s}
	if s.spec.Pattern == load.Pair {
		r.conn = s.senders[0].conn
	} else if r.conn, err = s.dialOut(); err != nil {
		return nil, err
	}
	if s.spec.Lossy() {
		const subscribe = 1
		err = r.conn.Send(append([]byte{subscribe}, s.name...))
	}
	s.receivers = append(s.receivers, r)
	return r, err
}

// Fence has each sender repeat a new probe until every receiver has read it.
func (s *streams) Fence(ctx context.Context) error {
	for _, out := range s.senders {
		s.probes++
		if err := s.probe(ctx, out.conn); err != nil {
			return fmt.Errorf("probe the receivers: %w", err)
		}
	}
	return nil
}

func (s *streams) probe(ctx context.Context, c *zmtp.Conn) error {
	message := s.message(binary.BigEndian.AppendUint64(nil, s.probes))
	behind := func(r *receiver) bool { return r.probed.Load() < s.probes }
	overdue := time.After(replyTimeout)
	for again := time.After(0); slices.ContainsFunc(s.receivers, behind); {
		select {
		case <-s.heard:
		case <-again:
			// The consumers of a group take turns.
			for range s.spec.Consumers {
				if err := c.Send(message...); err != nil {
					return err
				}
			}
			again = time.After(probeInterval)
		case <-overdue:
			return fmt.Errorf("not all were reached within %v", replyTimeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// A sender has no queue. It waits for the server, as PUB too, so whatever is
// dropped is the server's doing.
type sender struct {
	conn    *zmtp.Conn
	value   []byte
	message [][]byte // ends in value
}

func (s *sender) Send(b *load.Burst) {
	for i := range b.Count {
		b.Fill(i, s.value)
		_ = s.conn.Queue(s.message...) // Flush repeats the error
	}
	b.Answer(b.Count, s.conn.Flush())
}

func (s *sender) Close() { s.conn.Close() }

type receiver struct {
	topic  *streams
	conn   *zmtp.Conn
	probed atomic.Uint64 // the last probe read
}

func (r *receiver) Receive(ctx context.Context, newTap func() *load.Tap) error {
	defer r.topic.hangUp() // or a sender would wait for a receiver that has failed
	defer context.AfterFunc(ctx, r.Close)()
	tap, begun := newTap(), false
	defer tap.Done(0)
	for whole := r.topic.spec.Size + envelopeBytes; ; {
		frames, err := r.conn.Recv()
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return nil
		default:
			return fmt.Errorf("receive: %w", err)
		}
		if !begun {
			tap.Begin(0)
		}
		if value := frames[len(frames)-1]; len(value) == probeBytes {
			r.probed.Store(max(r.probed.Load(), binary.BigEndian.Uint64(value)))
			notify.Poke(r.topic.heard)
		} else {
			tap.Record(value)
		}
		// A lot has one time of arrival, so it ends before Recv could wait.
		if begun = r.conn.Buffered() >= whole; !begun {
			tap.Done(0)
		}
	}
}

func (r *receiver) Close() { r.conn.Close() }
