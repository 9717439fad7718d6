package delayq

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"
)

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkPendingState holds 10 million records that are due within 30 days, in
// random order. Goal: live-B/pending at most 32.
func BenchmarkPendingState(b *testing.B) {
	const pending, batchRecords = 10_000_000, 10_000
	before, s := liveHeap(), new(state)
	for range pending / batchRecords {
		stage(b, s, someTime, batchRecords, "x-delay", func(int) int64 { return 1 + rand.N(30*24*time.Hour).Milliseconds() })
	}
	live := liveHeap() - before
	var saved []byte
	for b.Loop() {
		saved = s.frozen().appendTo(nil)
	}
	b.ReportMetric(live/pending, "live-B/pending")
	b.ReportMetric(float64(len(saved))/pending, "checkpoint-B/pending")
}
