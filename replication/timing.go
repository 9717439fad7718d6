package replication

import (
	"sync/atomic"
	"time"
)

// origin turns monotonic clock readings into durations that fit an atomic.
var origin = time.Now()

// instant is a moment on the monotonic clock, which is safe for concurrent use. Its zero value is unset.
type instant struct{ sinceOrigin atomic.Int64 }

func (i *instant) mark()       { i.sinceOrigin.Store(int64(time.Since(origin))) }
func (i *instant) clear()      { i.sinceOrigin.Store(0) }
func (i *instant) isSet() bool { return i.sinceOrigin.Load() != 0 }

// within reports whether the instant is set, and less than d ago.
func (i *instant) within(d time.Duration) bool {
	then := i.sinceOrigin.Load()
	return then != 0 && time.Since(origin)-time.Duration(then) < d
}

// stopwatch times the first of any overlapping operations.
type stopwatch struct{ since atomic.Int64 }

func (w *stopwatch) start() (first bool) {
	return w.since.CompareAndSwap(0, int64(time.Since(origin)))
}

func (w *stopwatch) stop(first bool) {
	if first {
		w.since.Store(0)
	}
}

func (w *stopwatch) elapsed() time.Duration {
	if since := w.since.Load(); since != 0 {
		return time.Since(origin) - time.Duration(since)
	}
	return 0
}
