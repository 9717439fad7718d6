package wire

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

var errCrowdedOut = errors.New("too many clients were yet to log in, and its address had the most of them")

// unauthenticated bounds the connections that have yet to log in, in number and in
// time. When it is full, the address with the most loses its oldest, so that one
// machine cannot keep the others out.
type unauthenticated struct {
	limit   int
	timeout time.Duration

	mu        sync.Mutex
	deadlines map[*conn]*time.Timer
	byHost    map[string][]*conn // oldest first
}

func newUnauthenticated(limit int, timeout time.Duration) *unauthenticated {
	return &unauthenticated{limit: limit, timeout: timeout, deadlines: map[*conn]*time.Timer{}, byHost: map[string][]*conn{}}
}

// enter does nothing for a connection that is in already.
func (l *unauthenticated) enter(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.deadlines[c] != nil {
		return
	}
	l.deadlines[c] = time.AfterFunc(l.timeout, func() { c.close(fmt.Errorf("it did not log in within %v", l.timeout)) })
	l.byHost[c.host] = append(l.byHost[c.host], c)
	if len(l.deadlines) <= l.limit {
		return
	}
	var most []*conn
	for _, waiting := range l.byHost {
		if len(waiting) > len(most) {
			most = waiting
		}
	}
	most[0].close(errCrowdedOut)
	l.remove(most[0])
}

func (l *unauthenticated) leave(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(c)
}

func (l *unauthenticated) remove(c *conn) {
	deadline := l.deadlines[c]
	if deadline == nil {
		return
	}
	deadline.Stop()
	delete(l.deadlines, c)
	if l.byHost[c.host] = slices.DeleteFunc(l.byHost[c.host], func(other *conn) bool { return other == c }); len(l.byHost[c.host]) == 0 {
		delete(l.byHost, c.host)
	}
}
