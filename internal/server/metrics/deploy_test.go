package metrics

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var (
	metricName = regexp.MustCompile(`raftwood_[a-z_]+`)
	// labelUse finds the labels that a query groups by or matches, or that a legend or summary shows.
	labelUse = regexp.MustCompile(`by \(([a-z_, ]+)\)|([a-z_]+)(?:=~?|!=|!~)"|\{\{(?: \$labels\.)?([a-z_]+) ?\}\}`)
)

// labelsOf returns the labels of a series' name, or nil if brokers have no such series.
func labelsOf(series string) []string {
	for _, f := range families {
		suffix, found := strings.CutPrefix(series, "raftwood_"+f.name)
		if found && (f.kind != histogram && suffix == "" || f.kind == histogram && slices.Contains([]string{"_bucket", "_count", "_sum"}, suffix)) {
			return slices.Concat(f.labels, []string{"broker", "job", "instance", "le"})
		}
	}
	return nil
}

func TestTheDashboardAndAlertsUseRealMetricsAndLabels(t *testing.T) {
	for _, name := range []string{"dashboard.json", "alerts.yaml"} {
		data, err := os.ReadFile("../../../deploy/" + name)
		if err != nil {
			t.Fatal(err)
		}
		type query struct {
			Expr        string
			Legend      string `yaml:"legendFormat"`
			Annotations struct{ Summary string }
		}
		var file struct { // JSON is YAML too
			Panels []struct{ Targets []query }
			Groups []struct{ Rules []query }
		}
		if err := yaml.Unmarshal(data, &file); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, series := range metricName.FindAllString(string(data), -1) {
			if labelsOf(series) == nil {
				t.Errorf("%s names %s, which is no metric", name, series)
			}
		}
		var queries []query
		for _, p := range file.Panels {
			queries = append(queries, p.Targets...)
		}
		for _, g := range file.Groups {
			queries = append(queries, g.Rules...)
		}
		if len(queries) == 0 {
			t.Errorf("%s has no queries", name)
		}
		for _, q := range queries {
			for _, series := range metricName.FindAllString(q.Expr, -1) {
				for _, use := range labelUse.FindAllStringSubmatch(q.Expr+q.Legend+q.Annotations.Summary, -1) {
					for label := range strings.SplitSeq(strings.Join(use[1:], ""), ", ") {
						if !slices.Contains(labelsOf(series), label) {
							t.Errorf("%s: %s has no label %s, in %s", name, series, label, q.Expr)
						}
					}
				}
			}
		}
	}
}
