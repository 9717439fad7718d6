package report

import (
	"bytes"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// series has a run at each rate in MB/s.
func series(system string, size int, rates ...float64) *Series {
	s := &Series{System: system}
	for _, rate := range rates {
		o := &load.Outcome{Spec: load.Default(), Send: load.Flow{Records: 1e6, Seconds: float64(size) / rate, Latency: load.Histogram{{1000, 99}, {5000, 1}}}}
		o.Spec.Size = size
		s.Runs = append(s.Runs, o)
	}
	return s
}

func results(all ...*Series) *Results {
	return &Results{Format: Format, Scenarios: []*Scenario{{Name: "test", Series: all}}}
}

func written(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestGoalsAreJudgedOnMedians(t *testing.T) {
	for text, want := range map[string]string{
		"send-mb-s a / b >= 2":                             `200 / 100 +2.00 +1.00-9.00 +>= 2 +met`,
		"send-mb-s a / b >= 2.1":                           `missed`,
		"send-mb-s a / b <= 1.9":                           `missed`,
		"send-mb-s a / b >= 3 or send-p99-ms a/b <= 1.5":   `met\n +or`,
		"receive-mb-s a / b <= 1":                          `not valid`,
		"send-mb-s a / faulty >= 1 or send-mb-s a/b >= 1 ": `not valid`,
	} {
		r := results(series("a", 100, 100, 900, 200), series("b", 100, 100), series("faulty", 100, 1))
		r.Scenarios[0].Series[2].Runs[0].Faults.Lost = 1
		goal, err := ParseGoal(text, []string{"a", "b", "faulty"})
		r.Scenarios[0].Goals = []Goal{goal}
		if table := r.goalTable().String(); err != nil || !regexp.MustCompile(want).MatchString(table) {
			t.Errorf("%s: %v\n%s", text, err, table)
		}
	}
}

func TestRegressionMustPassThresholdAndNoise(t *testing.T) {
	old := results(series("a", 100, 99, 100, 101))
	for name, test := range map[string]struct {
		current *Series
		fails   bool
	}{
		"within the threshold": {series("a", 100, 94, 95, 96), false},
		"within the noise":     {series("a", 100, 40, 80, 120), false},
		"better":               {series("a", 100, 199, 200, 201), false},
		"worse":                {series("a", 100, 79, 80, 81), true},
		"another load":         {series("a", 200, 99, 100, 101), true},
		"another system":       {series("b", 100, 99, 100, 101), true},
	} {
		if err := Compare(io.Discard, old, results(test.current), 0.1); (err != nil) != test.fails {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFormatsKeepFiguresAndTextAsText(t *testing.T) {
	const name = "=<script>\x1b[2J"
	larger := series(name, 1000, 300)
	larger.Point = "size=1000"
	r, err := Read(bytes.NewBufferString(written(t, results(series(name, 100, 90, 100, 110), larger).WriteJSON)))
	if err != nil {
		t.Fatal(err)
	}
	if table := written(t, r.WriteTable); !regexp.MustCompile(`1,000,000 +100 +10% +1.04 +1.00 +1.00 +1.00 +5.00 +5.00`).MatchString(table) || strings.Contains(table, "\x1b") {
		t.Errorf("got\n%s", table)
	}
	if csv := written(t, r.WriteCSV); !strings.Contains(csv, ",'=<script>") || !strings.Contains(csv, ",1000000,100000,100,10,") {
		t.Errorf("got\n%s", csv)
	}
	// The headline, throughput by size, and a distribution for each size.
	if page := written(t, r.WriteHTML); strings.Count(page, `src="data:image/svg`) != 4 || strings.Contains(page, "<script") {
		t.Errorf("got a page with %d plots", strings.Count(page, "<img"))
	}
	if picture := written(t, r.WriteSVG); !strings.Contains(picture, ">300<") || strings.Contains(picture, "<script") {
		t.Errorf("got\n%s", picture)
	}
}
