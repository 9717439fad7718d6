package replication

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

const (
	// clockService answers with a broker's wall clock, in Unix nanoseconds. The request carries the
	// caller's generations, so that folderHistory needs no calls of its own.
	clockService = "replication.clock"
	// clockInterval is the time between two readings of the peers' clocks.
	clockInterval = 5 * time.Second
	// clockTolerance is how far a broker's clock may be from the majority's and still be used.
	clockTolerance = time.Second
)

// clusterClock compares the brokers' wall clocks. It keeps each as the time that it showed at origin, and
// advances it by the monotonic clock, so a reading stays usable while the peer is down.
type clusterClock struct {
	*hostEnv
	calls   *peerCalls
	members *membership
	history *folderHistory
	changed chan struct{} // is poked when a peer comes up or goes down

	reading  iolock.Mutex // held while the peers are asked, and guards the two below
	peers    map[int32]time.Time
	outvoted bool

	last      atomic.Pointer[clockReading]
	lastEntry atomic.Int64 // the latest AppendedAt that a replica has started with
}

type clockReading struct {
	own time.Time
	// A majority of all clocks is at or after earliest, and a majority is at or before latest. Both are
	// zero if too few peers are known to outvote this broker.
	earliest, latest time.Time
	// other is the peer's clock, if only one is known. agreed is this broker's clock when the two last
	// agreed.
	other, agreed time.Time
}

func (c *clusterClock) now() time.Time {
	last := c.last.Load()
	own, elapsed := c.cfg.WallClock(), time.Since(origin)
	if own.Sub(last.own.Add(elapsed)).Abs() > clockTolerance/2 {
		// The clock was set, or the machine slept. Only the peers can tell whether
		// their clocks moved too.
		last = c.readClocks(last)
		own, elapsed = c.cfg.WallClock(), time.Since(origin)
	}
	return c.correct(last, own, elapsed)
}

func (c *clusterClock) correct(r *clockReading, own time.Time, elapsed time.Duration) time.Time {
	if other := r.other.Add(elapsed); !r.other.IsZero() && own.Sub(other).Abs() > clockTolerance {
		undisputed := time.Unix(0, c.lastEntry.Load())
		if !r.agreed.IsZero() {
			undisputed = r.agreed.Add(elapsed)
		}
		if undisputed.UnixNano() != 0 && other.Sub(undisputed).Abs() < own.Sub(undisputed).Abs() {
			return other
		}
	}
	if r.latest.IsZero() {
		return own
	}
	if latest := r.latest.Add(elapsed); own.Sub(latest) > clockTolerance {
		return latest
	}
	if earliest := r.earliest.Add(elapsed); earliest.Sub(own) > clockTolerance {
		return earliest
	}
	return own
}

func (c *clusterClock) noteEntry(appendedAt int64) {
	for last := c.lastEntry.Load(); appendedAt > last && !c.lastEntry.CompareAndSwap(last, appendedAt); {
		last = c.lastEntry.Load()
	}
}

func (c *clusterClock) watch() {
	for notify.Sleep(c.ctx, clockInterval, c.changed) {
		c.readClocks(nil)
	}
}

// readClocks asks the live peers for their clocks. If stale is not nil and another reading has replaced it
// meanwhile, it returns that reading instead.
func (c *clusterClock) readClocks(stale *clockReading) *clockReading {
	c.reading.Lock()
	defer c.reading.Unlock()
	if last := c.last.Load(); stale != nil && last != stale {
		return last
	}
	next, members := &clockReading{own: atOrigin(c.cfg.WallClock())}, c.members.stored()
	for node, reading := range askAll(c.ctx, without(members.ids(), c.cfg.ID), c.readClock) {
		if !reading.IsZero() {
			c.peers[node] = reading
		}
	}
	maps.DeleteFunc(c.peers, func(node int32, _ time.Time) bool { return !members.has(node) })

	peers := slices.SortedFunc(maps.Values(c.peers), time.Time.Compare)
	if majority := (len(peers)+1)/2 + 1; majority <= len(peers) {
		next.earliest, next.latest = peers[len(peers)-majority], peers[majority-1]
	}
	if len(peers) == 1 {
		next.other, next.agreed = peers[0], c.last.Load().agreed
		if next.own.Sub(next.other).Abs() <= clockTolerance {
			next.agreed = next.own
		}
	}
	c.last.Store(next)
	own, elapsed := c.cfg.WallClock().Round(0), time.Since(origin)
	if ahead := own.Sub(c.correct(next, own, elapsed)); (ahead != 0) != c.outvoted {
		if c.outvoted = !c.outvoted; c.outvoted {
			c.cfg.Logger.Error("this machine's clock disagrees with the other brokers', so theirs is used", "ahead by", ahead.Round(time.Millisecond))
		} else {
			c.cfg.Logger.Info("this machine's clock agrees with the others again")
		}
	}
	return next
}

// readClock returns a peer's clock at origin, or the zero time if the answer is too slow to be accurate.
// It assumes that the peer read its clock in the middle of the usual round trip.
func (c *clusterClock) readClock(ctx context.Context, node int32) time.Time {
	roundTrip := c.calls.mesh.RoundTrip(node)
	timeout, began := clockTolerance/2+roundTrip, time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var nanoseconds int64
	reply, err := c.calls.call(ctx, mesh.Control, node, clockService, c.history.tellGenerations(node))
	if err == nil {
		_, err = unpack(reply, &nanoseconds)
	}
	if err != nil || time.Since(began) > timeout {
		return time.Time{}
	}
	return atOrigin(time.Unix(0, nanoseconds).Add(min(roundTrip, time.Since(began)) / 2))
}

// atOrigin returns what a wall clock that now shows t showed at origin.
func atOrigin(t time.Time) time.Time { return t.Round(0).Add(-time.Since(origin)) }

func (c *clusterClock) serve(_ context.Context, from int32, request []byte) ([]byte, error) {
	if err := c.history.hearGenerations(from, request); err != nil {
		return nil, err
	}
	return pack(nil, c.cfg.WallClock().UnixNano()), nil
}

// Now returns the cluster's wall clock: this broker's own, unless a majority of the brokers' clocks lie
// more than a second to one side of it. So one wrong clock neither expires records nor makes them due. If
// there are only two clocks and they differ, it uses the one nearer to the last time on which they agreed.
func (h *Host) Now() time.Time { return h.clock.now() }
