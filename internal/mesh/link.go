package mesh

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/notify"
)

const (
	pingInterval = 100 * time.Millisecond
	// missedPings in a row fail a peer. Counting our own ticks, and not time,
	// keeps a pause of this process or a clock jump from failing anyone.
	missedPings = 10
	// lease is how long after its ping was sent a reply keeps a peer Fresh.
	lease = (missedPings - 1) * pingInterval

	minRedial = 10 * time.Millisecond
	maxRedial = 250 * time.Millisecond
)

// origin turns monotonic clock readings into durations that fit an atomic.
var origin = time.Now()

// session is one connection per lane. They fail together.
type session [lanes]*caller

// link keeps the outgoing connections to one peer, and is its failure detector.
type link struct {
	mesh *Mesh
	node int32
	addr atomic.Pointer[string] // for the next session
	// ctx ends when the peer is removed, or the mesh closes.
	ctx    context.Context
	remove context.CancelFunc

	session atomic.Pointer[session] // nil while the peer is down
	heard   atomic.Int64            // when the last answered ping was sent, since origin
	foreign atomic.Bool
	up      notify.Broadcast
	redial  chan struct{} // poked when the peer dials us

	binding sync.Mutex
	process uint64       // the peer's, or 0 if it makes no introduction
	pinged  atomic.Int64 // when the peer last pinged, since origin; 0 once that connection has ended

	// These end the peer's connection on each lane, and the one that has made no call yet.
	inbound, arriving [lanes]atomic.Pointer[context.CancelFunc]
	serving           [lanes]*semaphore.Weighted
}

func newLink(m *Mesh, node int32) *link {
	l := &link{mesh: m, node: node, redial: make(chan struct{}, 1)}
	l.ctx, l.remove = context.WithCancel(m.ctx)
	for lane := range l.serving {
		l.serving[lane] = semaphore.NewWeighted(servingBytes)
	}
	return l
}

func (l *link) fresh() bool {
	return l.session.Load() != nil && time.Since(origin)-time.Duration(l.heard.Load()) < lease
}

// maintain reconnects for as long as the link lasts, and logs each new cause once.
func (l *link) maintain() {
	m := l.mesh
	pause, logged := minRedial, ""
	var displacedSince time.Time
	for {
		wasUp, err := l.run()
		if l.ctx.Err() != nil {
			return
		}
		if wasUp {
			pause, logged = minRedial, ""
		}
		if err != errDisplaced {
			displacedSince = time.Time{}
		} else if displacedSince.IsZero() {
			displacedSince = time.Now()
		} else if time.Since(displacedSince) > duplicatePatience {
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
		case <-time.After(pause):
			pause = min(2*pause, maxRedial)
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
	var s session
	var process uint64
	for lane := range s {
		l.heard.Store(int64(time.Since(origin)))
		conn, err := m.connect(ctx, l.node, *l.addr.Load(), Lane(lane))
		if err != nil {
			return false, err
		}
		context.AfterFunc(ctx, func() { hangUp(conn) })
		if err := l.introduce(ctx, conn); err != nil {
			return false, err
		}
		if bound := l.boundProcess(); lane == 0 {
			process = bound
		} else if bound != process {
			return false, errors.New("it restarted while it was being dialled")
		}
		_ = conn.SetDeadline(time.Time{})
		s[lane] = newCaller(conn)
		m.tasks.Go(func() { fail(s[lane].readReplies()) })
	}
	l.foreign.Store(false)
	l.session.Store(&s)
	l.up.Fire()
	m.cfg.Logger.Info("peer is up", "peer", l.node, "address", *l.addr.Load())
	m.cfg.Changed()
	defer m.cfg.Changed()
	defer l.session.Store(nil)
	return true, l.watch(ctx, s[Control])
}

// watch pings until the peer falls silent or ctx ends. Pings are sent from a
// goroutine of their own, so that a blocked write counts as silence.
func (l *link) watch(ctx context.Context, control *caller) error {
	var missed atomic.Int32
	due := make(chan struct{}, 1)
	defer close(due)
	l.mesh.tasks.Go(func() {
		for range due {
			sent := time.Since(origin)
			call, err := control.send(ctx, kindPing, nil, nil)
			if err == nil {
				_, err = call.Wait(ctx)
			}
			if err != nil {
				return
			}
			l.heard.Store(int64(sent))
			missed.Store(0)
		}
	})
	tick := time.NewTicker(pingInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			if missed.Add(1) > missedPings {
				return errors.New("it stopped answering pings")
			}
			notify.Poke(due)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
