package mesh

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	minRedial = 10 * time.Millisecond
	maxRedial = 250 * time.Millisecond
)

// origin turns monotonic clock readings into durations that fit an atomic.
var origin = time.Now()

// session is one connection per lane. They fail together.
type session struct {
	callers [lanes]*caller
	// ctx ends before any connection is closed, so the lease is gone by the time the peer can know.
	ctx context.Context
	*heartbeat
}

// link keeps the outgoing connections to one peer.
type link struct {
	mesh *Mesh
	node int32
	addr atomic.Pointer[string] // for the next session
	// ctx ends when the peer is removed, or the mesh closes.
	ctx    context.Context
	remove context.CancelFunc

	session   atomic.Pointer[session] // nil while the peer is down
	roundTrip atomic.Int64            // the median, which outlasts the session
	foreign   atomic.Bool
	up        notify.Broadcast
	redial    chan struct{} // poked when the peer dials us

	// unknown ends once the peer has accepted this process, or a dial has failed.
	unknown   context.Context
	noteKnown context.CancelFunc

	binding sync.Mutex
	process uint64       // the peer's, or 0 if it makes no introduction
	pinged  atomic.Int64 // when the peer last pinged, since origin; 0 once the connection that pinged has ended

	introductions atomic.Uint64 // accepted from the peer

	// These end the peer's connection on each lane, and the one that has made no call yet.
	inbound, arriving [lanes]atomic.Pointer[context.CancelFunc]
	serving           [lanes]*semaphore.Weighted
}

func newLink(m *Mesh, node int32) *link {
	l := &link{mesh: m, node: node, redial: make(chan struct{}, 1)}
	l.ctx, l.remove = context.WithCancel(m.ctx)
	context.AfterFunc(l.ctx, l.up.Fire) // ends AwaitAlive
	l.unknown, l.noteKnown = context.WithCancel(l.ctx)
	for lane := range l.serving {
		l.serving[lane] = semaphore.NewWeighted(servingBytes)
	}
	return l
}

// maintain reconnects for as long as the link lasts, and logs each new cause once.
func (l *link) maintain() {
	m := l.mesh
	backoff := notify.Backoff{Min: minRedial, Max: maxRedial}
	failures, logged := 1, ""
	var displacedSince time.Time
	everUp := false
	for {
		wasUp, err := l.run()
		if l.ctx.Err() != nil {
			return
		}
		if wasUp {
			failures, logged, everUp = 1, "", true
		}
		// A peer that restarts may meet a copy first. The copy is then the one to go.
		if err != errDisplaced || everUp && m.anyAlive() {
			displacedSince = time.Time{}
		} else if displacedSince.IsZero() {
			displacedSince = time.Now()
		} else if time.Since(displacedSince) > duplicateTimeout+silenceFactor*m.RoundTrip(l.node) {
			m.cfg.Displaced(l.node)
		}
		if foreign := errors.Is(err, errForeign); l.foreign.Swap(foreign) != foreign {
			m.cfg.Changed()
		}
		if cause := rootCause(err).Error(); cause != logged {
			logged = cause
			m.cfg.Logger.Info("peer is down", "peer", l.node, "address", *l.addr.Load(), "cause", cause)
		}
		select {
		case <-time.After(backoff.Delay(failures)):
			failures++
		case <-l.redial:
			time.Sleep(minRedial) // or two brokers that cannot connect would spur each other on
		case <-l.ctx.Done():
			return
		}
	}
}

// rootCause strips the local port, which differs in every attempt.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// run opens a session and returns when it has failed.
func (l *link) run() (wasUp bool, err error) {
	m := l.mesh
	ctx, fail := context.WithCancelCause(l.ctx)
	defer fail(nil)
	conns, roundTrip, err := l.open(ctx)
	if err != errDisplaced {
		l.noteKnown()
	}
	if err != nil {
		return false, err
	}
	s := &session{ctx: ctx, heartbeat: newHeartbeat(l, roundTrip)}
	for lane, conn := range conns {
		c := newCaller(conn, Lane(lane), s.heartbeat)
		s.callers[lane] = c
		m.tasks.Go(func() { fail(c.readReplies()) })
	}
	l.foreign.Store(false)
	l.session.Store(s)
	l.up.Fire()
	m.cfg.Logger.Info("peer is up", "peer", l.node, "address", *l.addr.Load())
	m.cfg.Changed()
	defer m.cfg.Changed()
	defer l.session.Store(nil)
	return true, s.watch(ctx, s.callers[Control].out)
}

// open connects each lane to one process, until ctx ends. It also returns the
// quickest round trip.
func (l *link) open(ctx context.Context) (conns [lanes]net.Conn, roundTrip time.Duration, err error) {
	var dials errgroup.Group
	for lane := range conns {
		dials.Go(func() (err error) {
			if conns[lane], err = l.mesh.connect(ctx, l.node, *l.addr.Load(), Lane(lane)); err == nil {
				context.AfterFunc(ctx, func() { hangUp(conns[lane]) })
			}
			return err
		})
	}
	if err := dials.Wait(); err != nil {
		return conns, 0, err
	}
	var process uint64
	roundTrip = handshakeTimeout
	for lane, conn := range conns {
		began := time.Now()
		_ = conn.SetDeadline(began.Add(handshakeTimeout))
		if err := l.introduce(ctx, conn); err != nil {
			return conns, 0, err
		}
		if bound := l.boundProcess(); lane == 0 {
			process = bound
		} else if bound != process {
			return conns, 0, errors.New("it restarted while it was being dialled")
		}
		_ = conn.SetDeadline(time.Time{})
		roundTrip = min(roundTrip, time.Since(began))
	}
	return conns, roundTrip, nil
}
