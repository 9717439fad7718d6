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

// pinged has a PING answered by another goroutine, so that Recv never waits for
// a write.
func (c *Conn) pinged(body []byte) error {
	if len(body) < 2 {
		return errors.New("a PING has no time to live")
	}
	c.source.ttl = time.Duration(binary.BigEndian.Uint16(body)) * ttlUnit
	if c.pings == nil {
		c.pings = make(chan []byte, 1)
		c.starting.Lock()
		select {
		case <-c.closed:
		default:
			c.background.Go(c.answerPings)
		}
		c.starting.Unlock()
	}
	select {
	case c.pings <- bytes.Clone(body[2:min(len(body), 2+maxPingContext)]):
	default: // a PONG is due already
	}
	return nil
}

// answerPings also sends PONGs unasked while the reader is busy. The peer's PINGs
// then wait behind its messages, and it would take back-pressure for a dead link.
func (c *Conn) answerPings() {
	ticker := time.NewTicker(reassureInterval)
	defer ticker.Stop()
	for {
		var echo []byte
		select {
		case <-c.closed:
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
