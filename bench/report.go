package bench

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Result is what a run measured and found.
type Result struct {
	Scenario Scenario // as run, with Replicas filled in
	Produce  Flow     // latency is to the acknowledgement
	Consume  Flow     // latency is end to end
	Sent     int64    // records, warm-up included
	Faults   Faults   // warm-up included

	firstErr error // of the failed sends
}

// Flow is the throughput and latency of one direction, warm-up left out.
// Latency counts from when a record was due to be sent.
type Flow struct {
	RecordsPerSecond     float64
	BytesPerSecond       float64 // of values alone
	P50, P95, P99, Worst time.Duration
}

// Faults counts records. All are 0 in a good run.
type Faults struct {
	Failed     int64 // the send returned an error
	Unsent     int64 // planned at a fixed rate that could not be kept
	Lost       int64 // acknowledged, and never read back
	Duplicated int64
	Reordered  int64
	Corrupt    int64
}

func (r *Result) err() error {
	var found []string
	note := func(count int64, what string) {
		if count > 0 {
			found = append(found, humanize.Comma(count)+" "+what)
		}
	}
	note(r.Faults.Lost, "lost")
	note(r.Faults.Duplicated, "duplicated")
	note(r.Faults.Reordered, "out of order")
	note(r.Faults.Corrupt, "corrupt")
	note(r.Faults.Unsent, "never sent, as the rate could not be kept")
	note(r.Faults.Failed, fmt.Sprintf("failed (the first: %v)", r.firstErr))
	if len(found) == 0 {
		return nil
	}
	return errors.New("faulty records: " + strings.Join(found, "; "))
}

// WriteTable writes the result as text for a terminal.
func (r *Result) WriteTable(w io.Writer) error {
	const row = "%-22s %11s %9s %9s %9s %9s %9s\n"
	flow := func(name string, f Flow) string {
		ms := func(d time.Duration) string { return fmt.Sprintf("%.2f", d.Seconds()*1e3) }
		return fmt.Sprintf(row, name, humanize.Comma(int64(math.Round(f.RecordsPerSecond))),
			fmt.Sprintf("%.2f", f.BytesPerSecond/1e6), ms(f.P50), ms(f.P95), ms(f.P99), ms(f.Worst))
	}
	verdict := "All " + humanize.Comma(r.Sent) + " records came back once, whole and in order."
	if r.err() != nil {
		verdict = "FAILED: the figures are not valid."
	}
	_, err := fmt.Fprintf(w, "%s\n\n%s%s%s\n%s\n", r.Scenario.describe(),
		fmt.Sprintf(row, "", "msg/s", "MB/s", "p50 ms", "p95 ms", "p99 ms", "worst ms"),
		flow("produce (acknowledged)", r.Produce), flow("consume (end to end)", r.Consume), verdict)
	return err
}

func (s Scenario) describe() string {
	rate := "full speed"
	if s.Rate > 0 {
		rate = humanize.Comma(int64(s.Rate)) + " msg/s"
	}
	text := fmt.Sprintf("%s B records at %s for %v, acks=%s, partitions=%d, replicas=%d",
		humanize.Comma(int64(s.Size)), rate, s.Duration, ackLevels[s.Acks].name, s.Partitions, s.Replicas)
	for _, name := range slices.Sorted(maps.Keys(s.Settings)) {
		text += fmt.Sprintf(", %s=%s", name, s.Settings[name])
	}
	return text
}
