package metrics

import (
	"slices"
	"sync/atomic"
	"time"
)

// Bounds are the upper ends of the buckets of every histogram.
var Bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Histogram counts durations. Counts[i] has those above Bounds[i-1] and up to
// Bounds[i], and one more element those beyond.
type Histogram struct {
	Counts []uint64
	// Seconds is their sum. A Duration would overflow within weeks on long polls.
	Seconds float64
}

// A timer fills a Histogram without a lock.
type timer struct {
	counts [len(Bounds) + 1]atomic.Uint64
	micros atomic.Uint64
}

func (t *timer) add(n int, d time.Duration) {
	bucket, _ := slices.BinarySearch(Bounds[:], d)
	t.counts[bucket].Add(uint64(n))
	t.micros.Add(uint64(n) * uint64(max(d, 0).Round(time.Microsecond).Microseconds()))
}

func (t *timer) read() Histogram {
	h := Histogram{Counts: make([]uint64, len(t.counts)), Seconds: float64(t.micros.Load()) / 1e6}
	for i := range h.Counts {
		h.Counts[i] = t.counts[i].Load()
	}
	return h
}

func (h Histogram) count() (total uint64) {
	for _, n := range h.Counts {
		total += n
	}
	return total
}
