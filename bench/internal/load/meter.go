package load

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// maxLatency is the histograms' range. Anything slower counts as this.
const maxLatency = time.Hour

// A meter gathers the measured records that one goroutine sees complete.
type meter struct {
	latency *hdrhistogram.Histogram // in microseconds
	last    time.Duration           // when the latest completed

	// Records that travel together share a latency, and are entered together.
	repeated time.Duration
	repeats  int64
}

func (m *meter) record(latency, now time.Duration, n int64) {
	if latency != m.repeated {
		m.flush()
		m.repeated = latency
	}
	m.repeats += n
	m.last = now
}

func (m *meter) flush() {
	if m.repeats == 0 {
		return
	}
	if m.latency == nil {
		m.latency = newHistogram()
	}
	_ = m.latency.RecordValues(min(max(m.repeated, 0), maxLatency).Microseconds(), m.repeats) // in range
	m.repeats = 0
}

func newHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, maxLatency.Microseconds(), 3) }

// flowOf covers the time from the start of the measured part until its last
// record completed, and at least until to. So a backlog can neither add to the
// throughput nor hide from it.
func flowOf(meters []*meter, from, to time.Duration) Flow {
	all := newHistogram()
	for _, m := range meters {
		if m.flush(); m.latency != nil {
			all.Merge(m.latency)
			to = max(to, m.last)
		}
	}
	flow := Flow{Records: all.TotalCount(), Seconds: (to - from).Seconds()}
	for _, bar := range all.Distribution() {
		if bar.Count > 0 {
			flow.Latency = append(flow.Latency, [2]int64{bar.To, bar.Count})
		}
	}
	return flow
}
