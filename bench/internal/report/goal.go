package report

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Goal is met at a point of a sweep if any of its bounds holds there.
type Goal []Bound

// A Bound limits the ratio of a metric's medians on two systems, or without Against its median on one.
type Bound struct {
	Metric  string  `json:"metric"`
	Of      string  `json:"of"`
	Against string  `json:"against"`
	AtMost  bool    `json:"at_most"`
	Limit   float64 `json:"limit"`
}

var boundSyntax = regexp.MustCompile(`^\s*(\S+)\s+([^\s/<>]+)(?:\s*/\s*([^\s<>]+))?\s*([<>]=)\s*(\d+(?:\.\d+)?)\s*$`)

// ParseGoal reads bounds such as "send-mb-s raftwood / kafka >= 2", joined by "or".
func ParseGoal(text string, systems []string) (goal Goal, err error) {
	for part := range strings.SplitSeq(strings.ToLower(text), " or ") {
		m := boundSyntax.FindStringSubmatch(part)
		if m == nil {
			return nil, fmt.Errorf("a goal has the form METRIC SYSTEM / SYSTEM >= RATIO or METRIC SYSTEM >= VALUE, or with <=, unlike %q", part)
		}
		if !slices.Contains(metricNames, m[1]) {
			return nil, fmt.Errorf("there is no metric %q, only %s", m[1], strings.Join(metricNames, ", "))
		}
		for _, system := range m[2:4] {
			if system != "" && !slices.Contains(systems, system) {
				return nil, fmt.Errorf("the goal names %q, which is not among the systems", system)
			}
		}
		limit, _ := strconv.ParseFloat(m[5], 64) // matched as a number
		goal = append(goal, Bound{m[1], m[2], m[3], m[4] == "<=", limit})
	}
	return goal, nil
}

// goalTable has a row for each bound whose systems were run, and may be empty.
func (r *Results) goalTable() table {
	t := table{Head: []string{"scenario", "metric", "of", "against", "values", "ratio", "range", "goal", ""}, Labels: 4}
	for _, sc := range r.Scenarios {
		for _, point := range sc.points() {
			for _, goal := range sc.Goals {
				t.Rows = append(t.Rows, sc.judge(goal, point[0].Point)...)
			}
		}
	}
	return t
}

func (sc *Scenario) judge(goal Goal, point string) (rows [][]string) {
	verdict := "missed"
	for _, b := range goal {
		of, against := sc.find(point, b.Of), sc.find(point, cmp.Or(b.Against, b.Of))
		if _, known := metrics[b.Metric]; !known || of == nil || against == nil {
			continue
		}
		x, y := of.summary(b.Metric), against.summary(b.Metric)
		values := figure(x.median) + " / " + figure(y.median)
		if b.Against == "" {
			y, values = summary{median: 1, least: 1, most: 1}, ""
		}
		ratio, sign := x.median/y.median, ">="
		if b.AtMost {
			sign = "<="
		}
		switch {
		case of.err() != nil || against.err() != nil || math.IsNaN(ratio) || math.IsInf(ratio, 0):
			verdict = "not valid"
		case verdict == "missed" && (ratio == b.Limit || ratio < b.Limit == b.AtMost):
			verdict = "met"
		}
		name := words(sc.Name, point)
		if len(rows) > 0 {
			name = "  or"
		}
		rows = append(rows, []string{
			name, b.Metric, b.Of, b.Against, values, figure(ratio),
			figure(x.least/y.most) + "-" + figure(x.most/y.least), fmt.Sprint(sign, " ", b.Limit), "",
		})
	}
	if len(rows) > 0 {
		rows[0][len(rows[0])-1] = verdict
	}
	return rows
}
