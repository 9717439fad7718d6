package wire

import (
	"encoding/binary"
	"io"
	"log/slog"
	"time"
)

// ServeEarly is Serve for a broker that is not ready. Only a connection whose first request has
// the client id is answered, from m. The others wait for Open as if they had not been accepted,
// since a client that learns of so few APIs gives up.
func ServeEarly(l Listener, named []Listener, m *Mux, clientID string, logger *slog.Logger) *Server {
	s := newServer(l, m, logger, processLimits())
	s.named, s.earlyClient, s.opened = named, clientID, make(chan struct{})
	s.start()
	return s
}

// Open has a server from ServeEarly answer all clients from m, which must have the same gate.
func (s *Server) Open(m *Mux) {
	s.mux.Store(m)
	close(s.opened)
}

// awaitOpening comes before a connection's first request.
func (c *conn) awaitOpening() error {
	s := c.server
	if s.opened == nil {
		return nil
	}
	select {
	case <-s.opened:
		return nil
	default:
	}
	if err := c.awaitRequest(); err != nil || c.comesFrom(s.earlyClient) {
		return err
	}
	if c.login.rights == nil { // its time to log in starts again
		s.unauthenticated.leave(c)
		defer s.unauthenticated.enter(c)
	}
	check := time.NewTicker(hangUpCheck)
	defer check.Stop()
	for !hungUp(c.socket) {
		select {
		case <-s.opened:
			return nil
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-check.C:
		}
	}
	return io.EOF
}

// comesFrom looks at the client id of the next request, and consumes nothing.
func (c *conn) comesFrom(clientID string) bool {
	const idAt = sizeBytes + 10 // after the key, the version, the correlation id and its own length
	deadline := time.Now().Add(c.server.limits.frame)
	head, err := c.peek(idAt, deadline)
	if err != nil || int(binary.BigEndian.Uint16(head[idAt-2:])) != len(clientID) {
		return false
	}
	head, err = c.peek(idAt+len(clientID), deadline)
	return err == nil && string(head[idAt:]) == clientID
}
