package metrics

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// A timer fills a Histogram without a lock.
type timer struct {
	counts [len(clustermsg.BucketBounds) + 1]atomic.Uint64
	micros atomic.Uint64
}

func (t *timer) add(n int, d time.Duration) {
	bucket, _ := slices.BinarySearch(clustermsg.BucketBounds[:], d)
	t.counts[bucket].Add(uint64(n))
	t.micros.Add(uint64(n) * uint64(max(d, 0).Round(time.Microsecond).Microseconds()))
}

func (t *timer) read() clustermsg.Histogram {
	h := clustermsg.Histogram{Counts: make([]uint64, len(t.counts)), Seconds: float64(t.micros.Load()) / 1e6}
	for i := range h.Counts {
		h.Counts[i] = t.counts[i].Load()
	}
	return h
}
