package bench

import (
	"fmt"
	"io"
	"slices"

	"github.com/raftwood/raftwood/bench/internal/report"
)

// Results is what [Run] measured.
type Results struct{ r *report.Results }

// A Format is a way to write results.
type Format string

// The formats. Each but Table is also the ending of its file's name.
const (
	Table Format = "table" // for a terminal
	CSV   Format = "csv"   // medians and standard deviations
	JSON  Format = "json"  // everything; ReadResults reads it
	HTML  Format = "html"  // one page with plots
	SVG   Format = "svg"   // the headline plot
)

// ReadResults reads results in the format JSON.
func ReadResults(r io.Reader) (*Results, error) {
	results, err := report.Read(r)
	if err != nil {
		return nil, err
	}
	return &Results{results}, nil
}

// Only returns the results of the named scenarios, in that order.
func (r *Results) Only(scenarios ...string) (*Results, error) {
	kept := *r.r
	kept.Scenarios = nil
	for _, name := range scenarios {
		i := slices.IndexFunc(r.r.Scenarios, func(s *report.Scenario) bool { return s.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the results have no scenario %q", name)
		}
		kept.Scenarios = append(kept.Scenarios, r.r.Scenarios[i])
	}
	return &Results{&kept}, nil
}

// Write writes the results in one format.
func (r *Results) Write(w io.Writer, format Format) error {
	switch format {
	case Table:
		return r.r.WriteTable(w)
	case CSV:
		return r.r.WriteCSV(w)
	case JSON:
		return r.r.WriteJSON(w)
	case HTML:
		return r.r.WriteHTML(w)
	case SVG:
		return r.r.WriteSVG(w)
	}
	return fmt.Errorf("the format must be table, csv, json, html or svg, not %q", format)
}

// Compare writes a table of what has changed since old. It returns an error if a
// figure is worse by more than threshold, a share such as 0.1, and by more than
// the noise of the repeats, or if current has faulty records.
func Compare(w io.Writer, old, current *Results, threshold float64) error {
	return report.Compare(w, old.r, current.r, threshold)
}
