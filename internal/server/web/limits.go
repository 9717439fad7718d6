package web

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A crowd bounds the open connections. At the limit, the one that has been
// without a request for longest makes way, so that quiet peers cannot keep a
// health check out. If all are busy, the newcomer is refused.
type crowd struct {
	limit int
	open  sync.WaitGroup

	mu      sync.Mutex
	quiet   map[net.Conn]time.Time // since when; zero during a request
	excused map[net.Conn]bool
}

func newCrowd(limit int) *crowd {
	return &crowd{limit: limit, quiet: map[net.Conn]time.Time{}, excused: map[net.Conn]bool{}}
}

func (c *crowd) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch _, known := c.quiet[conn]; {
	case state == http.StateNew:
		c.open.Add(1)
		fallthrough
	case state == http.StateIdle && c.excused[conn]:
		delete(c.excused, conn)
		if c.quiet[conn] = time.Now(); len(c.quiet) > c.limit {
			c.evict(conn)
		}
	case state == http.StateClosed || state == http.StateHijacked:
		c.open.Done()
		delete(c.quiet, conn)
		delete(c.excused, conn)
	case !known: // evicted
	case state == http.StateActive:
		c.quiet[conn] = time.Time{}
	case state == http.StateIdle:
		c.quiet[conn] = time.Now()
	}
}

// excuse stops counting a connection until it is idle again, since its request is under another limit.
func (c *crowd) excuse(r *http.Request) {
	conn, _ := r.Context().Value(connKey{}).(net.Conn)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.quiet[conn]; known {
		delete(c.quiet, conn)
		c.excused[conn] = true
	}
}

// connKey finds a request's connection in its context.
type connKey struct{}

func (c *crowd) evict(newcomer net.Conn) {
	victim := newcomer
	for conn, since := range c.quiet {
		if conn != newcomer && !since.IsZero() && (victim == newcomer || since.Before(c.quiet[victim])) {
			victim = conn
		}
	}
	delete(c.quiet, victim)
	if secure, ok := victim.(*tls.Conn); ok {
		victim = secure.NetConn() // TLS would wait to say goodbye
	}
	_ = victim.Close()
}

// turns bounds the requests of one kind that are served at once, by its capacity.
type turns chan struct{}

// take reports whether there is a turn, and if not has answered the request.
func (t turns) take(w http.ResponseWriter, what string) bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		http.Error(w, fmt.Sprintf("%d %s are under way, which is the limit", cap(t), what), http.StatusServiceUnavailable)
		return false
	}
}

func (t turns) give() { <-t }

// rationedLog takes net/http's error messages, with which clients could flood the log.
func rationedLog(logger *slog.Logger) *log.Logger {
	return log.New(rationed{logger, rate.NewLimiter(rate.Every(10*time.Second), 5)}, "", 0)
}

type rationed struct {
	logger *slog.Logger
	ration *rate.Limiter
}

func (r rationed) Write(line []byte) (int, error) {
	if r.ration.Allow() {
		r.logger.Warn("an HTTP connection failed", "cause", string(bytes.TrimSpace(line)))
	}
	return len(line), nil
}
