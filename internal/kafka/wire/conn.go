package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// hangUpCheck is how often a connection that is not being read is checked for
// a peer that has left.
const hangUpCheck = 250 * time.Millisecond

var errIdle = errors.New("idle for too long")

// A conn has one goroutine that reads requests and starts produces, and, only
// while something is queued, another that answers them in order.
type conn struct {
	server   *Server
	listener *Listener
	socket   net.Conn
	in       *bufio.Reader
	host     string
	client   Client // the reader's; ID is that of the last request
	login    login
	member   bool // the reader's; it has carried a request of a group's member
	// unanswered is the reader's too. It has carried a write at acks=0, so more may lie unread, of
	// whose loss the client would never learn.
	unanswered bool

	ctx   context.Context // ends when the socket is closed, with the reason
	close context.CancelCauseFunc
	// attended also ends when the peer stops sending: nobody is left to wait for.
	attended context.Context
	abandon  context.CancelFunc

	produceAccount, requestAccount account
	reading, answering             stopwatch // run while holding memory at the peer's pleasure

	responder sync.WaitGroup
	progress  chan struct{} // wakes the reader when a call has been answered

	mu          sync.Mutex
	first, last *call // unanswered, in order; first is in hand
	calls       int
	callBytes   int
	answeredAt  time.Time // when the queue last became empty
	// throttledUntil is the end of the last hold, or of the last pause that the client was told.
	throttledUntil time.Time
}

// A call is a request that awaits its answer. It has either serve or pending.
type call struct {
	next          *call
	correlationID int32
	client        Client
	request       kmsg.Request
	account       *account
	charged       int
	age           stopwatch
	tab           *tab

	serve   func(context.Context, Client, kmsg.Request) Body
	pending Pending
	frame   *buffer // holds the records of pending
	fatal   error   // closes the connection after the answer
}

func newConn(s *Server, l *Listener, socket net.Conn) *conn {
	c := &conn{
		server:   s,
		listener: l,
		socket:   socket,
		in:       bufio.NewReaderSize(socket, readBufferBytes),
		progress: make(chan struct{}, 1),
	}
	c.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	c.client.Host, c.client.Listener = c.host, l.Name
	c.ctx, c.close = context.WithCancelCause(s.ctx)
	c.attended, c.abandon = context.WithCancel(c.ctx)
	c.produceAccount = account{budget: s.produceBudget, holder: c}
	c.requestAccount = account{budget: s.requestBudget, holder: c}
	return c
}

func (c *conn) serve() {
	closeLater := context.AfterFunc(c.ctx, c.closeSocket)
	err := c.readRequests()
	c.abandon()
	c.responder.Wait()
	closeLater()
	c.close(err)
	c.produceAccount.giveAll()
	c.requestAccount.giveAll()
	c.server.unauthenticated.leave(c)
	c.server.authenticated.remove(c)
	c.closeSocket()
	if cause := context.Cause(c.ctx); !isRoutine(cause) {
		c.server.warn("closed a client connection", "client", c.socket.RemoteAddr(), "cause", cause)
	}
}

func isRoutine(err error) bool {
	for _, routine := range []error{io.EOF, errIdle, context.Canceled, net.ErrClosed, syscall.ECONNRESET, syscall.EPIPE, access.ErrWrongPassword} {
		if errors.Is(err, routine) {
			return true
		}
	}
	return false
}

// survive, when deferred, makes a panic cost only this connection.
func (c *conn) survive() {
	if p := recover(); p != nil {
		c.server.logger.Error("a request handler panicked", "client", c.socket.RemoteAddr(), "panic", p, "stack", string(debug.Stack()))
		c.close(fmt.Errorf("panic: %v", p))
	}
}

func (c *conn) enqueue(next *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
	c.callBytes += next.charged
	if c.last != nil {
		c.last.next, c.last = next, next
		return
	}
	c.first, c.last = next, next
	c.responder.Go(func() { c.answerFrom(next) })
}

// following returns the call after the one in hand, if it has arrived.
func (c *conn) following() *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.first.next
}

// dequeue retires the call in hand and returns the next. After nil, the
// caller is no longer the responder.
func (c *conn) dequeue() *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls--
	c.callBytes -= c.first.charged
	if c.first = c.first.next; c.first == nil {
		c.last, c.answeredAt = nil, time.Now()
	}
	notify.Poke(c.progress)
	return c.first
}

// awaitTurn blocks until the next request may be read: only produces may be
// ahead of it, and not too many.
func (c *conn) awaitTurn() error {
	if c.hasRoom() {
		return c.ctx.Err()
	}
	check := time.NewTicker(hangUpCheck)
	defer check.Stop()
	for !c.hasRoom() {
		select {
		case <-c.progress:
		case <-check.C:
			if hungUp(c.socket) {
				c.abandon()
			}
		}
	}
	return c.ctx.Err()
}

func (c *conn) hasRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last == nil || c.last.pending != nil && c.calls < maxPipelined && c.callBytes < maxPipelinedBytes
}

// quietSince returns when the last request was answered, or now if it is not yet. A pause that
// the client was told to make is no part of the quiet.
func (c *conn) quietSince() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil {
		return time.Now()
	}
	if c.throttledUntil.After(c.answeredAt) {
		return c.throttledUntil
	}
	return c.answeredAt
}

func (c *conn) stalledFor() time.Duration { return max(c.reading.elapsed(), c.answering.elapsed()) }
func (c *conn) evict(cause error)         { c.close(cause) }
