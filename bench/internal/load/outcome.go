package load

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Outcome is what a run measured and found. Its JSON is part of the agent protocol.
type Outcome struct {
	Spec        Spec    `json:"spec"`              // as run
	Send        Flow    `json:"send,omitzero"`     // latency is to the acknowledgement
	Receive     Flow    `json:"receive,omitzero"`  // latency is end to end, or a delayed record's lateness
	Sent        int64   `json:"sent"`              // records, warm-up included
	Audited     bool    `json:"audited"`           // every record was read back and compared
	Faults      Faults  `json:"faults"`            // warm-up included
	Dropped     int64   `json:"dropped,omitempty"` // for subscribers, which is no fault; warm-up included
	FirstError  string  `json:"first_error,omitempty"`
	CreateMS    float64 `json:"create_ms,omitempty"`    // until every partition of the new topic served
	ConnectMS   float64 `json:"connect_ms,omitempty"`   // the mean over the clients
	HandshakeMS float64 `json:"handshake_ms,omitempty"` // from TCP connect to the end of ZMTP's handshake
	OutageMS    float64 `json:"outage_ms,omitempty"`    // the longest that a partition acknowledged nothing
	FloodRate   float64 `json:"flood_rate,omitempty"`   // bytes a second that the flooding tenant got in
	Usage       Usage   `json:"usage,omitzero"`
}

// Flow is the measured traffic of one direction.
type Flow struct {
	Records int64     `json:"records"`
	Seconds float64   `json:"seconds"`
	Latency Histogram `json:"latency_us,omitempty"`
	// Summary stands in for Latency when a tool gives only these: mean, p50,
	// p95, p99, p99.9 and worst, in milliseconds.
	Summary map[string]float64 `json:"latency_ms,omitempty"`
}

// Usage is what the measured part of a run cost.
type Usage struct {
	Seconds      float64 `json:"seconds"`
	BrokerCPU    float64 `json:"broker_cpu_s"`
	ClientCPU    float64 `json:"client_cpu_s"`
	OtherCPU     float64 `json:"other_cpu_s"`            // the rest of the machine, kernel threads included
	BrokerMemory int64   `json:"broker_memory_bytes"`    // the peak of all brokers together, without page cache
	BrokerSyncs  []int64 `json:"broker_syncs,omitempty"` // by broker, if they were slowed
}

// Faults counts records. All are 0 in a good run.
type Faults struct {
	Failed     int64 `json:"failed"` // the send returned an error
	Unsent     int64 `json:"unsent"` // planned at a fixed rate that could not be kept
	Lost       int64 `json:"lost"`   // acknowledged, and never read back
	Duplicated int64 `json:"duplicated"`
	Reordered  int64 `json:"reordered"`
	Corrupt    int64 `json:"corrupt"`
	Early      int64 `json:"early"` // read before their delay was over
}

func (f *Faults) add(g Faults) {
	f.Failed += g.Failed
	f.Unsent += g.Unsent
	f.Lost += g.Lost
	f.Duplicated += g.Duplicated
	f.Reordered += g.Reordered
	f.Corrupt += g.Corrupt
	f.Early += g.Early
}

// Err describes the faults, if there are any.
func (o *Outcome) Err() error {
	var found []string
	note := func(count int64, what string) {
		if count > 0 {
			found = append(found, humanize.Comma(count)+" "+what)
		}
	}
	note(o.Faults.Lost, "lost")
	note(o.Faults.Duplicated, "duplicated")
	note(o.Faults.Reordered, "out of order")
	note(o.Faults.Corrupt, "corrupt")
	note(o.Faults.Early, "early")
	note(o.Faults.Unsent, "never sent, as the rate could not be kept")
	note(o.Faults.Failed, fmt.Sprintf("failed (the first: %s)", o.FirstError))
	if len(found) == 0 {
		return nil
	}
	return errors.New("faulty records: " + strings.Join(found, "; "))
}

// Histogram holds pairs of a latency in microseconds and a count, by rising latency.
type Histogram [][2]int64

// Total returns the number of samples.
func (h Histogram) Total() (n int64) {
	for _, bar := range h {
		n += bar[1]
	}
	return n
}

// Mean is in milliseconds.
func (h Histogram) Mean() float64 {
	var sum float64
	for _, bar := range h {
		sum += float64(bar[0]) * float64(bar[1])
	}
	return sum / float64(h.Total()) / 1e3
}

// Percentile is in milliseconds, and NaN without samples.
func (h Histogram) Percentile(p float64) float64 {
	rank := int64(math.Ceil(float64(h.Total()) * p / 100))
	for _, bar := range h {
		if rank -= bar[1]; rank <= 0 {
			return float64(bar[0]) / 1e3
		}
	}
	return math.NaN()
}
