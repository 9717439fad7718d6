package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"
)

const (
	// A PING holds a time to live, and a context for the PONG to return (RFC 37).
	ttlUnit        = 100 * time.Millisecond
	maxPingContext = 16

	// reassureInterval is below the heartbeat timeouts that are used in practice.
	reassureInterval = 100 * time.Millisecond
)

// A pulse is what the reader knows of the peer's heartbeats.
type pulse struct {
	opened, last time.Time
	count        int

	// interval is at least the peer's own, since a PING can be read late or left
	// out, but never comes early.
	interval time.Duration
}

func (p *pulse) beat() {
	p.last = time.Now()
	p.count++
	if mean := p.last.Sub(p.opened) / time.Duration(p.count); p.count == 1 || mean < p.interval {
		p.interval = mean
	}
}

func (c *Conn) pinged(body []byte) error {
	if len(body) < 2 {
		return errors.New("a PING has no time to live")
	}
	// Any traffic after the PING ends its time to live, so it may be over already.
	if c.Buffered() == 0 {
		c.source.ttl = time.Duration(binary.BigEndian.Uint16(body)) * ttlUnit
	}
	c.pulse.beat()
	c.onPing(bytes.Clone(body[2:min(len(body), 2+maxPingContext)]))
	return nil
}

// answerSoon has a PING answered by another goroutine, so that Recv never waits
// for a write. Of several PINGs that wait, the last is answered.
func (c *Conn) answerSoon(echo []byte) {
	if c.pings == nil {
		c.pings = make(chan []byte, 1)
		go c.answerPings()
	}
	select {
	case <-c.pings:
	default:
	}
	c.pings <- echo
}

// answerPings also sends PONGs unasked while the reader is busy. The peer's PINGs
// then wait behind its messages, and it would take back-pressure for a dead link.
// This suits a peer that stays for its replies; for one that may not, see ReadAhead.
func (c *Conn) answerPings() {
	ticker := time.NewTicker(reassureInterval)
	defer ticker.Stop()
	for {
		var echo []byte
		select {
		case <-c.lifetime.Done():
			return
		case echo = <-c.pings:
		case <-ticker.C:
			if c.source.waiting.Load() {
				continue
			}
		}
		if c.sendCommand("PONG", echo) != nil {
			return
		}
	}
}
