package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// maxHandshakes bounds the connections that have not said who they are.
	// Past it the oldest is dropped, so that silent ones lock nobody out.
	maxHandshakes = 256
	// servingBytes bounds the calls being served for one lane of a peer, each
	// counted as at least callBytes. Past it the connection is not read. Calls
	// that outlive their connection still count, as they do on a hung disk.
	servingBytes = 32 << 20
	callBytes    = 1 << 10
	// oversizeBytes bounds the calls of more than servingBytes from all peers together,
	// where memory is plenty. There is always room for one.
	oversizeBytes = 1 << 30
)

func (m *Mesh) accept() {
	var handshakes [maxHandshakes]context.CancelFunc
	for slot := 0; ; slot = (slot + 1) % maxHandshakes {
		conn, err := m.cfg.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			m.cfg.Logger.Warn("cannot accept on the Raft port", "cause", err)
			time.Sleep(maxRedial)
			continue
		}
		if drop := handshakes[slot]; drop != nil {
			drop()
		}
		handshake, drop := context.WithTimeout(m.ctx, handshakeTimeout)
		handshakes[slot] = drop
		m.tasks.Go(func() {
			defer drop()
			defer hangUp(conn)
			if err := m.serve(handshake, conn); err != nil {
				m.cfg.Logger.Debug("closed a connection to the Raft port", "from", conn.RemoteAddr(), "cause", err)
			}
		})
	}
}

func (m *Mesh) serve(handshake context.Context, conn net.Conn) error {
	endHandshake := context.AfterFunc(handshake, func() { hangUp(conn) })
	h, err := readHello(conn)
	if err != nil {
		return err
	}
	// Even a broker that is refused gets our hello, from which it learns why.
	l, lane := m.link(h.Node), h.Lane
	if l == nil && lane < lanes {
		lane = strangerLane
	}
	if err := errors.Join(m.sendHello(conn, lane), m.admit(h)); err != nil {
		return err
	}
	if h.Lane == greetingLane {
		return m.serveGreeting(conn, endHandshake)
	}
	if l == nil {
		return fmt.Errorf("broker %d is not a peer", h.Node)
	}
	endHandshake()

	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { hangUp(conn) })
	replace(&l.arriving[h.Lane], &cancel)
	notify.Poke(l.redial)
	return l.serveCalls(ctx, h.Lane, conn, &cancel)
}

// replace ends the connection in a slot, and puts another there.
func replace(slot *atomic.Pointer[context.CancelFunc], end *context.CancelFunc) {
	if endPrevious := slot.Swap(end); endPrevious != nil {
		(*endPrevious)()
	}
}

// serveCalls lets a connection take the place of the lane's last only after its first
// call, so that a process which is refused disturbs nothing.
func (l *link) serveCalls(ctx context.Context, lane Lane, conn net.Conn, end *context.CancelFunc) error {
	m, from, serving := l.mesh, l.node, l.serving[lane]
	in, out, workers := newFrameReader(conn), newFrameWriter(conn), newWorkers(&m.tasks)
	defer workers.close()
	var unanswered atomic.Int32
	var pinged int64
	defer func() {
		if lane == Control && l.inbound[lane].Load() == end {
			l.pinged.CompareAndSwap(pinged, 0) // a newer connection's ping stands
			if s := l.session.Load(); s != nil {
				s.expires.Store(0) // the peer's session has ended with it
			}
		}
	}()
	for first := true; ; first = false {
		size, err := in.next()
		if err != nil {
			return err
		}
		if first {
			l.arriving[lane].CompareAndSwap(end, nil)
			introduced, err := l.answerIntroduction(ctx, in, size, out)
			if err != nil {
				return err
			}
			if replace(&l.inbound[lane], end); introduced {
				continue
			}
		}
		weight := int64(min(max(size, callBytes), servingBytes))
		if err := serving.Acquire(ctx, weight); err != nil {
			return err
		}
		f, err := m.readCall(ctx, conn, in, size)
		if err != nil {
			serving.Release(weight)
			return err
		}
		if f.Kind == kindPing {
			pinged = l.servePing(f.id, out)
			f.release()
			m.releaseOversize(size)
			serving.Release(weight)
			continue
		}
		if s := l.session.Load(); s != nil {
			s.working.Store(true)
		}
		unanswered.Add(1)
		workers.run(func() {
			defer serving.Release(weight)
			kind, reply := m.answer(ctx, from, f)
			m.releaseOversize(size)
			write := out.write
			if unanswered.Add(-1) > 0 && lane == Data {
				write = out.writeShared
			}
			if err := write(ctx, f.id, kind, reply, nil); err != nil {
				hangUp(conn)
			}
		})
	}
}

// oversizeCalls is how many calls of more than servingBytes fit the process's memory.
func oversizeCalls(limits capacity.Limits) int64 {
	return max(limits.Buffers(oversizeBytes)/MaxFrameBytes, 1)
}

// readCall reads the frame that next announced. The caller then calls releaseOversize,
// unless there is an error.
func (m *Mesh) readCall(ctx context.Context, conn net.Conn, in *frameReader, size int) (frame, error) {
	if size <= servingBytes {
		return in.rest(size)
	}
	if err := m.oversize.Acquire(ctx, 1); err != nil {
		return frame{}, err
	}
	// A peer that falls silent must not keep the others waiting. It gives up by then itself.
	late := time.AfterFunc(writeTimeout, func() { hangUp(conn) })
	defer late.Stop()
	f, err := in.rest(size)
	if err != nil {
		m.oversize.Release(1)
	}
	return f, err
}

func (m *Mesh) releaseOversize(size int) {
	if size > servingBytes {
		m.oversize.Release(1)
	}
}

// servePing returns what it has stored in l.pinged. It stores that before it grants a lease,
// which heartbeat.tick would otherwise cancel.
func (l *link) servePing(id uint64, out *frameWriter) (pinged int64) {
	pinged = int64(time.Since(origin))
	first := l.pinged.Swap(pinged) == 0
	out.writeFirst(id, kindReply, l.answerPing())
	if s := l.session.Load(); s != nil && first {
		notify.Poke(s.due) // the peer has just come to have a lease to grant
	}
	return pinged
}

func (m *Mesh) answer(ctx context.Context, from int32, f frame) (kind uint8, reply []byte) {
	defer f.release()
	reply, err := m.cfg.Serve(ctx, from, f.Message)
	if err != nil {
		return kindError, []byte(err.Error())
	}
	return kindReply, reply
}
