package bench

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// maxLatency is the histograms' range. Anything slower counts as this.
const maxLatency = time.Hour

// A meter measures one direction of the traffic. It covers the records that were
// due after the warm-up, over the time until the last of them completed, so a
// backlog can neither add to the throughput nor hide from it.
type meter struct {
	from, to time.Duration
	size     int
	latency  *hdrhistogram.Histogram // in microseconds
}

func newMeter(s Scenario) meter {
	return meter{from: s.Warmup, to: s.end(), size: s.Size, latency: hdrhistogram.New(1, maxLatency.Microseconds(), 3)}
}

func (m *meter) record(due, now time.Duration) {
	if due >= m.from {
		m.to = max(m.to, now)
		_ = m.latency.RecordValue(min(max(now-due, 0), maxLatency).Microseconds()) // in range
	}
}

func (m *meter) flow() Flow {
	at := func(percentile float64) time.Duration {
		return time.Duration(m.latency.ValueAtPercentile(percentile)) * time.Microsecond
	}
	rate := float64(m.latency.TotalCount()) / (m.to - m.from).Seconds()
	return Flow{RecordsPerSecond: rate, BytesPerSecond: rate * float64(m.size), P50: at(50), P95: at(95), P99: at(99), Worst: at(100)}
}
