// Package report holds the results of scenarios, and writes them for people and programs.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/gonum/stat"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
)

// Format is the version of the JSON.
const Format = 1

// Results is all that one command measured.
type Results struct {
	Format    int               `json:"format"`
	Started   time.Time         `json:"started"`
	Machine   map[string]string `json:"machine"`
	Scenarios []*Scenario       `json:"scenarios"`
}

// Scenario is the results of one scenario.
type Scenario struct {
	Name    string                `json:"name"`
	Title   string                `json:"title,omitempty"`
	Systems map[string]agent.Info `json:"systems"`
	Goals   []Goal                `json:"goals,omitempty"`
	Series  []*Series             `json:"series"`            // by point, then system
	Skipped []string              `json:"skipped,omitempty"` // a system's name, and why
}

// Skip notes, once, that a system was left out of some loads or all.
func (sc *Scenario) Skip(system, reason string) {
	if note := system + ": " + reason; !slices.Contains(sc.Skipped, note) {
		sc.Skipped = append(sc.Skipped, note)
	}
}

// Series is the repeats of one load on one system.
type Series struct {
	Point  string          `json:"point"` // the swept values
	System string          `json:"system"`
	Runs   []*load.Outcome `json:"runs"`
}

// Read is the reverse of WriteJSON.
func Read(r io.Reader) (*Results, error) {
	var results Results
	if err := json.NewDecoder(r).Decode(&results); err != nil {
		return nil, fmt.Errorf("not the JSON of logbench's results: %w", err)
	}
	if results.Format != Format {
		return nil, fmt.Errorf("the results have format %d, not %d", results.Format, Format)
	}
	for _, sc := range results.Scenarios {
		if sc == nil || slices.ContainsFunc(sc.Series, func(s *Series) bool { return s == nil || len(s.Runs) == 0 || slices.Contains(s.Runs, nil) }) {
			return nil, errors.New("the results have a scenario with a run missing")
		}
	}
	return &results, nil
}

// WriteJSON writes everything, histograms included.
func (r *Results) WriteJSON(w io.Writer) error { return json.NewEncoder(w).Encode(r) }

// Err describes the first faulty run of each series.
func (r *Results) Err() (err error) {
	for _, sc := range r.Scenarios {
		for _, s := range sc.Series {
			if fault := s.err(); fault != nil {
				err = errors.Join(err, errors.New(plain(fmt.Sprintf("%s: %v", words(sc.Name, s.Point, s.System), fault))))
			}
		}
	}
	return err
}

func (s *Series) err() error {
	for _, run := range s.Runs {
		if err := run.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (sc *Scenario) find(point, system string) *Series {
	for _, s := range sc.Series {
		if s.Point == point && s.System == system {
			return s
		}
	}
	return nil
}

// points groups the series by point.
func (sc *Scenario) points() (groups [][]*Series) {
	for i, s := range sc.Series {
		if i == 0 || s.Point != sc.Series[i-1].Point {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

func (s *Series) spec() load.Spec { return s.Runs[0].Spec }

// A summary is a metric over the repeats. Without a value its median is NaN.
type summary struct {
	median, deviation, least, most float64
	n                              int
}

func (s *Series) summary(metric string) summary {
	var values []float64
	for _, run := range s.Runs {
		if v := metrics[metric].of(run); !math.IsNaN(v) && !math.IsInf(v, 0) {
			values = append(values, v)
		}
	}
	n := len(values)
	if n == 0 {
		return summary{median: math.NaN()}
	}
	slices.Sort(values)
	sum := summary{median: (values[n/2] + values[(n-1)/2]) / 2, least: values[0], most: values[n-1], n: n}
	if n > 1 {
		sum.deviation = stat.StdDev(values, nil)
	}
	return sum
}

// describe gives what the systems of a point have in common.
func describe(s load.Spec) string {
	rate, length := "full speed", s.Duration.String()
	if s.Rate > 0 {
		rate = humanize.Comma(int64(s.Rate)) + " msg/s"
	}
	switch count := humanize.Comma(s.Count) + " records"; {
	case s.Count == 0:
	case s.Pattern == load.Consume:
		length += " over " + count
	case s.Duration == load.MaxDuration:
		length = count
	default:
		length += " or " + count
	}
	text := fmt.Sprintf("%s: %s B records at %s for %s", s.Pattern, humanize.Comma(int64(s.Size)), rate, length)
	if !s.Echoed() {
		text += fmt.Sprintf(", acks=%s, partitions=%d, replicas=%d", s.Acks, s.Partitions, s.Replicas)
	}
	if s.Keys > 0 {
		text += fmt.Sprintf(", keys=%d", s.Keys)
	}
	if s.SyncCost > 0 {
		text += fmt.Sprintf(", sync-cost=%v", s.SyncCost)
	}
	if s.ZeroMQ() {
		text += fmt.Sprintf(", %s, hwm=%d", strings.ToUpper(s.Mechanism), s.HighWaterMark)
	}
	return text
}

// particulars gives a series' client and topic settings.
func particulars(s load.Spec) string {
	if s.Client == "" {
		return pairs(s.Settings)
	}
	return words("client="+s.Client, pairs(s.Settings))
}

func pairs(values map[string]string) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		list = append(list, name+"="+values[name])
	}
	return strings.Join(list, " ")
}

func words(some ...string) string {
	return strings.Join(slices.DeleteFunc(some, func(s string) bool { return s == "" }), " ")
}

// plain keeps text from files and agents from steering a terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// figure writes a value with about three digits.
func figure(v float64) string {
	switch size := math.Abs(v); {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return "-"
	case size >= 100:
		return humanize.Comma(int64(math.Round(v)))
	case size >= 10:
		return fmt.Sprintf("%.1f", v)
	case size > 0 && size < 0.1:
		return fmt.Sprintf("%.3f", v)
	}
	return fmt.Sprintf("%.2f", v)
}
