package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// MaxRoundTrip is the longest round trip between brokers that timeouts follow.
const MaxRoundTrip = 2 * time.Second

const (
	pingInterval = 100 * time.Millisecond
	// A peer is down after a silence of silenceFactor times its slowest recent answer,
	// within these bounds.
	silenceFactor = 4
	minSilence    = time.Second
	maxSilence    = 3 * MaxRoundTrip
	// maxExcusedTicks is how much longer a peer that is seen to work may take.
	maxExcusedTicks = int(5 * time.Second / pingInterval)
	// recentPings is how many answers count as recent.
	recentPings = 64
	// lease is what a broker of feature level 1, whose answers are empty, is taken to grant.
	lease = minSilence - pingInterval

	// pingFlag marks a ping's call id. The other bits say when it was sent, since origin.
	pingFlag = 1 << 63
)

// pong answers a ping.
type pong struct {
	// Session names the answerer's own session with the caller, or is 0 if it has none.
	Session uint64
	// Grant is how long that session is sure to last, unless a connection breaks.
	Grant time.Duration
}

// heartbeat is a session's failure detector, and holds the lease that the peer grants.
type heartbeat struct {
	link *link
	id   uint64
	due  chan struct{} // poked for each ping

	epoch   atomic.Uint64 // see Mesh.Epoch
	expires atomic.Int64  // the lease's end, since origin
	working atomic.Bool   // the peer has sent a frame of its work since the last tick

	mu sync.Mutex
	// ticksLeft fails the peer at 0, and falls only by a tick. Counting our own ticks, and
	// not time, keeps a pause of this process from failing anyone.
	ticksLeft    int
	excused      int           // ticks that have not counted since the last noteLife
	unanswered   int           // ticks since the last pong
	granted      time.Duration // the end of the peer's lease, since origin
	down         bool          // tick has failed the peer, and the session is about to end
	roundTrips   [recentPings]time.Duration
	answers      int
	peersSession uint64
}

func newHeartbeat(l *link, roundTrip time.Duration) *heartbeat {
	h := &heartbeat{link: l, id: l.mesh.serial.Add(1), due: make(chan struct{}, 1)}
	for i := range h.roundTrips {
		h.roundTrips[i] = roundTrip
	}
	l.roundTrip.Store(int64(roundTrip))
	h.noteLife()
	return h
}

// noteLife is called for each reply on the control lane, since a pong may be behind many.
func (h *heartbeat) noteLife() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ticksLeft, h.excused = h.timeoutTicks(), 0
}

// timeoutTicks is the tick of a silence at which the peer is down. It needs mu.
func (h *heartbeat) timeoutTicks() int {
	silence := min(max(silenceFactor*slices.Max(h.roundTrips[:]), minSilence), maxSilence)
	return int(silence/pingInterval) + 1
}

// notePong takes the answer to the ping with a call id.
func (h *heartbeat) notePong(id uint64, answer []byte) {
	sent, now := time.Duration(id&^pingFlag), time.Since(origin)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.roundTrips[h.answers%recentPings] = now - sent
	h.answers++
	h.unanswered = 0
	sorted := h.roundTrips
	slices.Sort(sorted[:])
	h.link.roundTrip.Store(int64(sorted[recentPings/2]))

	var p pong
	if _, err := binary.Decode(answer, binary.LittleEndian, &p); err != nil {
		// A peer of level 1 does not say whether it has given up on us, so any lapse counts as that.
		if p = (pong{h.peersSession, lease}); p.Session == 0 || now >= time.Duration(h.expires.Load()) {
			p.Session++
		}
	}
	if p.Session != h.peersSession {
		h.peersSession = p.Session
		// The epoch ends before the lease is extended, and begins after. See Mesh.Leased.
		h.epoch.Store(0)
		h.expires.Store(int64(sent + p.Grant))
		if p.Session != 0 {
			h.epoch.Store(h.link.mesh.serial.Add(1))
		}
		h.link.mesh.cfg.Changed()
	}
	h.expires.Store(max(h.expires.Load(), int64(sent+p.Grant)))
}

// answerPing returns what to tell the peer.
func (l *link) answerPing() []byte {
	var p pong
	if s := l.session.Load(); s != nil {
		p = pong{s.id, s.grant()}
	}
	answer, _ := binary.Append(nil, binary.LittleEndian, p) // its size is fixed
	return answer
}

// grant extends the peer's lease, to a little less than the silence that is left to it.
func (h *heartbeat) grant() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.down {
		return 0
	}
	grant := time.Duration(h.ticksLeft-2) * pingInterval
	h.granted = max(h.granted, time.Since(origin)+grant)
	return grant
}

// tick reports whether the peer has been silent for too long. Neither a burst of ticks that
// were held up, nor a timeout that has shrunk, may cut its lease short.
//
// Go's scheduler has no priorities, so a peer may answer a ping only after thousands of its
// goroutines have had a turn. A tick in which their frames arrived does not count. That has a
// limit, since the control lane alone may be broken.
//
// A peer that cannot hear us also sends frames, and replies to earlier calls, until it hangs
// up. Its lease has then ended with its session, and only pongs show that it is alive.
func (h *heartbeat) tick() (silent bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unanswered++
	hungUp := h.granted != 0 && h.link.pinged.Load() == 0
	switch {
	case hungUp && h.unanswered >= h.timeoutTicks():
		h.down = true
	case h.working.Swap(false) && h.excused < maxExcusedTicks:
		h.excused++
	default:
		h.ticksLeft--
		h.down = h.ticksLeft <= 0 && time.Since(origin) > h.granted
	}
	return h.down
}

// watch pings until the peer falls silent or ctx ends. A ping does not wait for the last
// one's answer. They are sent from a goroutine of their own, so that a blocked write
// counts as silence.
func (h *heartbeat) watch(ctx context.Context, control *frameWriter) error {
	h.link.mesh.tasks.Go(func() {
		for ctx.Err() == nil {
			control.writeFirst(pingFlag|uint64(time.Since(origin)), kindPing, nil)
			select {
			case <-h.due:
			case <-ctx.Done():
			}
		}
	})
	tick := time.NewTicker(pingInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		notify.Poke(h.due)
		// Go runs a goroutine that a timer wakes at once, and queues one that a socket wakes
		// behind all others. Ticks must not overtake answers that have arrived.
		runtime.Gosched()
		if h.tick() {
			return errors.New("it stopped answering pings")
		}
	}
}
