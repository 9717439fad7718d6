package load

import (
	"math"
	"time"
)

// catchUp is how long after its planned end a fixed-rate phase may go on sending
// what it owes.
const catchUp = 10 * time.Second

// A phase is the warm-up or the measured part of a run. Its records are numbered
// from 0, and dealt to the producers in turn.
type phase struct {
	from, to time.Duration
	rate     int64
	count    int64
	measured bool
}

// newPhase lasts for length or for most records, whichever is less. Most may be 0 for no limit.
func newPhase(from, length time.Duration, rate int, most int64) *phase {
	p := &phase{from: from, to: from + length, rate: int64(rate), count: math.MaxInt64}
	if most > 0 {
		p.count = most
	}
	if rate > 0 {
		p.count = min(p.count, p.dueBy(p.to-1))
		p.to = min(p.to, p.due(p.count))
	}
	return p
}

// due returns when record n is to be sent at a fixed rate. A stall does not move
// the plan, so it shows in the latency of every record that it held up.
func (p *phase) due(n int64) time.Duration {
	return p.from + time.Duration(n/p.rate)*time.Second + time.Duration(n%p.rate*int64(time.Second)/p.rate)
}

// dueBy counts the records whose time has come at now.
func (p *phase) dueBy(now time.Duration) int64 {
	const second = int64(time.Second)
	passed := max(int64(now-p.from)+1, 0)
	return passed/second*p.rate + (passed%second*p.rate+second-1)/second
}

// share returns how many of the first n records go to one producer of several.
func share(n int64, producer, producers int) int64 {
	if n%int64(producers) > int64(producer) {
		return n/int64(producers) + 1
	}
	return n / int64(producers)
}
