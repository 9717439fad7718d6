package zmtp

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// errWoken ends a read whose caller has something else to do by then.
var errWoken = errors.New("woken")

// source reads the socket, and gives up on a peer that owes bytes.
type source struct {
	socket  net.Conn
	stall   time.Duration // the limit on silence inside a message; 0 for none
	ttl     time.Duration // the limit that a PING asked for, until more arrives
	between bool          // no message has begun
	armed   bool          // a deadline of ours is set
	waiting atomic.Bool   // all that the peer sent has been read

	// paced, if set, does the work of Read, by calling readUntil.
	paced func([]byte) (int, error)
}

func (s *source) Read(p []byte) (int, error) {
	if s.paced != nil {
		return s.paced(p)
	}
	var since time.Time
	if s.limit() > 0 {
		since = time.Now()
	}
	return s.readUntil(p, since, time.Time{})
}

// limit returns how long the peer may be silent, or 0 for ever.
func (s *source) limit() time.Duration {
	if s.between || s.ttl > 0 {
		return s.ttl
	}
	return s.stall
}

// readUntil counts the peer's silence from since. Unless wake is zero, it returns
// errWoken if nothing has come by then.
func (s *source) readUntil(p []byte, since, wake time.Time) (int, error) {
	limit, deadline := s.limit(), wake
	giveUp := limit > 0 && (wake.IsZero() || wake.After(since.Add(limit)))
	if giveUp {
		deadline = since.Add(limit)
	}
	if s.armed || !deadline.IsZero() {
		s.armed = !deadline.IsZero()
		_ = s.socket.SetReadDeadline(deadline) // fails only when Read does
	}
	s.waiting.Store(true)
	n, err := s.socket.Read(p)
	s.waiting.Store(false)
	switch {
	case err == nil:
		s.ttl = 0
	case !s.armed || !errors.Is(err, os.ErrDeadlineExceeded):
	case giveUp:
		err = fmt.Errorf("the peer sent nothing for %v: %w", limit, os.ErrDeadlineExceeded)
	default:
		err = errWoken
	}
	return n, err
}
