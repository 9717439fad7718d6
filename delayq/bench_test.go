package delayq

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"
)

var pendingFlag = flag.Int("delay-pending", 10_000_000, "records in BenchmarkPendingState")

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkPendingState holds records that are due within 30 days, in random
// order. Goals for 10 million: live-B/pending at most 32, or 100 with ids.
func BenchmarkPendingState(b *testing.B) {
	const batchRecords = 10_000
	for _, ids := range []bool{false, true} {
		b.Run(fmt.Sprint("ids=", ids), func(b *testing.B) {
			before, s := liveHeap(), new(state)
			if ids {
				s.names = newNames(salt{1})
			}
			for s.records.end < int64(*pendingFlag) {
				stageEach(b, s, someTime, batchRecords, func(i int) string {
					return fmt.Sprint("x-delay=", 1+rand.N(30*24*time.Hour).Milliseconds(), "\nx-delay-id=order-", s.records.end+int64(i))
				})
			}
			live := liveHeap() - before
			var saved []byte
			for b.Loop() {
				saved = s.frozen().appendTo(nil)
			}
			b.ReportMetric(live/float64(s.records.held), "live-B/pending")
			b.ReportMetric(float64(len(saved))/float64(s.records.held), "checkpoint-B/pending")
		})
	}
}
