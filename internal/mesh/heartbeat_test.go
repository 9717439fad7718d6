package mesh

import (
	"context"
	"math"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAPingOvertakesTheCallsThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 100
		near, far := net.Pipe()
		defer near.Close()
		out, in := newFrameWriter(near), newFrameReader(far)
		var writers sync.WaitGroup
		defer writers.Wait()
		for range calls {
			writers.Go(func() { _ = out.write(t.Context(), 1, kindEcho, []byte("head"), nil) })
		}
		synctest.Wait()
		out.writeFirst(pingFlag, kindPing, nil)
		for place := range calls + 1 {
			size, err := in.next()
			if err == nil {
				_, err = in.rest(size)
			}
			if err != nil || (in.kind() == kindPing) != (place == 1) {
				t.Errorf("frame %d is of kind %d: %v", place, in.kind(), err)
			}
		}
	})
}

func TestWorkThatHangsHoldsUpNoLease(t *testing.T) {
	m, _, _ := startPair(t)
	wait.For(t, "a lease", func() bool { return m.Leased(2, m.Epoch(2)) })
	epoch := m.Epoch(2)
	// The last call on the data and bulk lanes is not even read.
	for lane, sizes := range map[Lane][]int{Control: make([]int, 10_000), Data: {servingBytes, 1}, Bulk: {servingBytes, 1}} {
		for _, size := range sizes {
			if _, err := m.Send(t.Context(), 2, lane, kindHang, nil, make([]byte, size)); err != nil {
				t.Fatal(err)
			}
		}
	}
	s := m.session(2)
	last := time.Duration(s.expires.Load())
	wait.For(t, "the lease to be renewed", func() bool { return time.Since(origin) > last && m.Leased(2, epoch) })
}

// pingedHeartbeat watches a peer that has a session with us.
func pingedHeartbeat(roundTrip time.Duration) *heartbeat {
	l := &link{mesh: New(Config{Changed: func() {}})}
	l.pinged.Store(1)
	return newHeartbeat(l, roundTrip)
}

func TestAPeerThatIsSeenToWorkMayAnswerLate(t *testing.T) {
	for _, pinged := range []int64{0, 1} { // a busy peer may not even have dialled yet
		h := pingedHeartbeat(time.Millisecond)
		h.link.pinged.Store(pinged)
		for range 30 {
			h.working.Store(true)
			h.tick()
		}
		h.noteLife()
		ticks := 0
		for h.working.Store(true); !h.tick(); h.working.Store(true) {
			ticks++
		}
		if got := time.Duration(ticks) * pingInterval; got != 6*time.Second {
			t.Errorf("it was down after %v", got)
		}
	}
}

// A peer that hears nothing goes on sending calls, late replies and pings, until it gives up on us.
func TestADeafPeerIsDownOnceItHangsUp(t *testing.T) {
	for deafTicks, want := range map[int]int{0: 11, 4: 11, 11: 12, 30: 31} {
		h, ticks := pingedHeartbeat(time.Millisecond), 0
		for down := false; !down && ticks < 100; ticks++ {
			if ticks < deafTicks {
				h.working.Store(true)
				h.noteLife()
				h.grant()
			} else {
				h.link.pinged.Store(0)
			}
			down = h.tick()
		}
		if ticks != want {
			t.Errorf("having hung up after %d ticks, it was down after %d, want %d", deafTicks, ticks, want)
		}
		if h.noteLife(); h.grant() > 0 {
			t.Error("a peer that is down got a lease")
		}
	}
}

func TestCallsStandInForAnswersToPings(t *testing.T) {
	m, peer, muted := startPair(t)
	s := m.session(2)
	muted.Store(true) // the peer gets no ping, and its calls are still answered
	wait.For(t, "a tick to be excused", func() bool {
		_, _ = peer.Call(t.Context(), 1, Data, kindEcho, nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.excused > 0
	})
}

func TestABurstOfTicksCutsNoLeaseShort(t *testing.T) {
	h := pingedHeartbeat(time.Minute)
	ends := time.Now().Add(h.grant())
	for range 2 * maxSilence / pingInterval {
		if h.tick() && time.Now().Before(ends) {
			t.Fatal("the peer is down while it holds a lease")
		}
	}
}

func TestALeaseEndsBeforeItsGrantorGivesUp(t *testing.T) {
	grantor, holder, muted := startPair(t)
	wait.For(t, "a lease", func() bool { return holder.Leased(1, holder.Epoch(1)) })
	epoch := holder.Epoch(1)
	muted.Store(true) // the holder's pings are still answered
	if _, err := grantor.Call(t.Context(), 2, Data, kindEcho, nil); err == nil {
		t.Fatal("a call that was dropped succeeded")
	}
	if holder.Leased(1, epoch) {
		t.Error("the lease outlasts the grantor's session")
	}
	muted.Store(false)
	wait.For(t, "a new lease", func() bool { return holder.Leased(1, holder.Epoch(1)) })
	if holder.Leased(1, epoch) {
		t.Error("the old lease was renewed")
	}
}

func TestALeaseEndsAsSoonAsItsSessionFails(t *testing.T) {
	m := New(Config{})
	l := newLink(m, 2)
	m.links.Store(&map[int32]*link{2: l})
	ctx, fail := context.WithCancel(t.Context())
	s := &session{ctx: ctx, heartbeat: newHeartbeat(l, 0)}
	s.epoch.Store(1)
	s.expires.Store(math.MaxInt64)
	l.session.Store(s)
	before := m.Leased(2, 1)
	if fail(); !before || m.Leased(2, 1) {
		t.Errorf("leased before the failure: %v; after: %v", before, m.Leased(2, 1))
	}
}

func TestSilenceFollowsTheSlowestRecentAnswer(t *testing.T) {
	l := &link{mesh: new(Mesh)}
	for roundTrip, want := range map[time.Duration]time.Duration{
		time.Millisecond: minSilence, 500 * time.Millisecond: 2 * time.Second, time.Minute: maxSilence,
	} {
		if got := time.Duration(newHeartbeat(l, roundTrip).ticksLeft-1) * pingInterval; got != want {
			t.Errorf("a round trip of %v allows a silence of %v, want %v", roundTrip, got, want)
		}
	}
}

func TestAStallIsForgottenUnderSteadyTraffic(t *testing.T) {
	h := pingedHeartbeat(time.Minute)
	for range recentPings {
		h.working.Store(true)
		h.tick()
		h.notePong(pingFlag|uint64(time.Since(origin)+time.Minute), nil) // takes no time, however slow the machine
		h.noteLife()
	}
	if got := time.Duration(h.ticksLeft-1) * pingInterval; got != minSilence {
		t.Errorf("it allows a silence of %v, want %v", got, minSilence)
	}
}

func TestAShorterTimeoutCutsNoLeaseShort(t *testing.T) {
	h := pingedHeartbeat(time.Minute)
	ends := time.Now().Add(h.grant())
	clear(h.roundTrips[:])
	h.noteLife()
	for range 2 * maxSilence / pingInterval {
		if h.tick() && time.Now().Before(ends) {
			t.Fatal("the peer is down while it holds a lease")
		}
	}
}
