package report

import (
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"

	"gonum.org/v1/gonum/stat/distuv"
)

// judged returns the metrics by which a series can regress. At full speed
// latency is only queueing, and at a fixed rate throughput is given.
func (s *Series) judged() []string {
	common := []string{"outage-ms", "broker-cpu-s-per-gb", "broker-memory-mb"}
	if s.spec().Rate == 0 {
		return append([]string{"send-mb-s", "receive-mb-s"}, common...)
	}
	return append([]string{"send-p50-ms", "send-p99-ms", "receive-p50-ms", "receive-p99-ms"}, common...)
}

// noise returns how far apart two summaries may lie by chance: the one-sided 95%
// bound of Welch's test. Single runs show no noise.
func noise(a, b summary) float64 {
	var variance, spread float64
	for _, s := range []summary{a, b} {
		if v := s.deviation * s.deviation / float64(s.n); v > 0 {
			variance += v
			spread += v * v / float64(s.n-1)
		}
	}
	if variance == 0 {
		return 0
	}
	return math.Sqrt(variance) * distuv.StudentsT{Sigma: 1, Nu: variance * variance / spread}.Quantile(0.95)
}

// Compare writes how the series of old have changed. It returns an error if any
// is worse by more than threshold, a share, and by more than the noise.
func Compare(w io.Writer, old, current *Results, threshold float64) error {
	t := table{Head: []string{"", "metric", "old", "new", "change", "noise", ""}, Labels: 2}
	var notes string
	if !reflect.DeepEqual(old.Machine, current.Machine) {
		notes = "The machines differ.\n"
	}
	regressions := 0
	for _, sc := range old.Scenarios {
		for _, was := range sc.Series {
			name, is := words(sc.Name, was.Point, was.System), current.find(sc.Name, was)
			if reason := incomparable(was, is); reason != "" {
				notes += plain("Not compared: "+name+" "+reason+".") + "\n"
				continue
			}
			for _, metric := range was.judged() {
				a, b := was.summary(metric), is.summary(metric)
				if a.n == 0 || b.n == 0 || a.median == 0 {
					continue
				}
				change, chance, verdict := b.median/a.median-1, noise(a, b)/a.median, ""
				switch {
				case math.Abs(change) <= max(threshold, chance):
				case change > 0 == metrics[metric].higher:
					verdict = "better"
				default:
					verdict = "WORSE"
					regressions++
				}
				t.Rows = append(t.Rows, []string{
					name, metric, figure(a.median), figure(b.median), fmt.Sprintf("%+.1f%%", 100*change), fmt.Sprintf("%.1f%%", 100*chance), verdict,
				})
			}
		}
	}
	_, err := fmt.Fprint(w, t, notes)
	switch {
	case len(t.Rows) == 0:
		err = errors.Join(err, errors.New("the results have no load in common"))
	case regressions > 0:
		err = errors.Join(err, fmt.Errorf("%d of %d figures are worse, beyond the threshold and the noise", regressions, len(t.Rows)))
	}
	return errors.Join(err, current.Err())
}

func (r *Results) find(scenario string, like *Series) *Series {
	for _, sc := range r.Scenarios {
		if sc.Name == scenario {
			return sc.find(like.Point, like.System)
		}
	}
	return nil
}

func incomparable(was, is *Series) string {
	switch {
	case is == nil:
		return "is not in the new results"
	case was.err() != nil || is.err() != nil:
		return "had faulty records"
	}
	a, b := was.spec(), is.spec()
	sameSettings := pairs(a.Settings) == pairs(b.Settings)
	a.Settings, a.Warmup, a.Duration, a.Count, a.MaxBytes = b.Settings, b.Warmup, b.Duration, b.Count, b.MaxBytes
	if !sameSettings || !reflect.DeepEqual(a, b) {
		return "had another load"
	}
	return ""
}
