package clustermsg

import "time"

// Sample is a broker's counters at one moment.
type Sample struct {
	Broker int32
	// Started tells one run of the broker from the next, whose counters start at zero.
	Started time.Time
	// Uptime is on a steady clock, for working out rates.
	Uptime time.Duration

	RecordsIn, BytesIn, RecordsOut, BytesOut uint64
	Requests, Errors                         uint64
	// Produce times every produce request until its answer, which at acks=all follows the commit.
	Produce, Sync Histogram
}

// BucketBounds are the upper ends of the buckets of every histogram.
var BucketBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Histogram counts durations. Counts[i] has those above BucketBounds[i-1] and up to
// BucketBounds[i], and one more element those beyond.
type Histogram struct {
	Counts []uint64
	// Seconds is their sum. A Duration would overflow within weeks on long polls.
	Seconds float64
}

// Count returns the number of durations.
func (h Histogram) Count() (total uint64) {
	for _, n := range h.Counts {
		total += n
	}
	return total
}
