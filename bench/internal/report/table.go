package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// A table is shown both in a terminal and in the page.
type table struct {
	Head   []string
	Rows   [][]string
	Labels int // how many of the first columns are text
}

// String leaves out a table without rows, and ends any other with an empty line.
func (t table) String() string {
	if len(t.Rows) == 0 {
		return ""
	}
	rows, widths := append([][]string{t.Head}, t.Rows...), make([]int, len(t.Head))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		var line string
		for i, cell := range row {
			if i < t.Labels {
				line += fmt.Sprintf("%-*s  ", widths[i], plain(cell))
			} else {
				line += fmt.Sprintf("%*s  ", widths[i], plain(cell))
			}
		}
		out.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return out.String() + "\n"
}

// A section is the tables of one point.
type section struct {
	Heading     string
	Flows, Cost table
	Verdicts    []string
}

func sectionOf(point []*Series) section {
	sec := section{
		Heading: describe(point[0].spec()),
		Flows:   table{Head: []string{"", "", "msg/s", "MB/s", "sd"}, Labels: 2},
		Cost:    table{Head: []string{"", "with"}, Labels: 2},
	}
	if label := point[0].Point; label != "" {
		sec.Heading = "[" + label + "] " + sec.Heading
	}
	for _, l := range latencies {
		sec.Flows.Head = append(sec.Flows.Head, l.name+" ms")
	}
	var costs []string
	for _, c := range [][2]string{
		{"create-ms", "create ms"}, {"connect-ms", "connect ms"}, {"handshake-ms", "handshake ms"}, {"loss-percent", "loss %"}, {"outage-ms", "outage ms"},
		{"flood-percent", "flood % of quota"}, {"broker-cpu-s-per-gb", "CPU s/GB"}, {"broker-memory-mb", "memory MB"}, {"broker-syncs-s", "syncs/s"},
		{"broker-cores", "cores: brokers"}, {"client-cores", "client"}, {"other-cores", "other"},
	} {
		if slices.ContainsFunc(point, func(s *Series) bool { return s.summary(c[0]).n > 0 }) {
			costs, sec.Cost.Head = append(costs, c[0]), append(sec.Cost.Head, c[1])
		}
	}
	var audited, dropped int64
	for _, s := range point {
		send, receive := flowLabels(s.spec())
		sec.Flows.Rows = slices.Concat(sec.Flows.Rows, s.flowRow("send", send), s.flowRow("receive", receive))
		row := []string{s.System, words(particulars(s.spec()), unlike(s.spec(), point[0].spec()))}
		for _, name := range costs {
			row = append(row, figure(s.summary(name).median))
		}
		sec.Cost.Rows = append(sec.Cost.Rows, row)
		if err := s.err(); err != nil {
			sec.Verdicts = append(sec.Verdicts, fmt.Sprintf("FAILED: the figures of %s are not valid: %v", s.System, err))
		}
		for _, run := range s.Runs {
			if run.Audited {
				audited, dropped = audited+run.Sent, dropped+run.Dropped
			}
		}
	}
	if len(sec.Verdicts) == 0 && audited > 0 {
		verdict := "All " + humanize.Comma(audited) + " records came back " + promise(point[0].spec())
		if dropped > 0 {
			verdict += ", but for " + humanize.Comma(dropped) + " copies that were dropped for subscribers"
		}
		sec.Verdicts = []string{verdict + "."}
	}
	return sec
}

// unlike names where a system's load differs from the one in the heading.
func unlike(s, heading load.Spec) string {
	values := map[string]string{}
	if s.Partitions != heading.Partitions {
		values["partitions"] = strconv.Itoa(s.Partitions)
	}
	if s.SyncCost != heading.SyncCost {
		values["sync-cost"] = s.SyncCost.String()
	}
	if s.FloodQuota > 0 {
		values["flood-quota"] = humanize.Bytes(uint64(s.FloodQuota))
	}
	return pairs(values)
}

// flowLabels gives no label to a direction that adds nothing to the other.
func flowLabels(s load.Spec) (send, receive string) {
	const produce = "produce (acknowledged)"
	switch {
	case s.Pattern == load.Consume:
		return produce, "consume"
	case s.Pattern == load.Delay:
		return produce, "consume (lateness)"
	case s.Pattern == load.Queue:
		return produce, "take and acknowledge"
	case s.Pattern == load.ReqRep:
		return "", "round trip"
	case s.ZeroMQ():
		return "send (to the socket)", "receive (end to end)"
	}
	return produce, "consume (end to end)"
}

func promise(s load.Spec) string {
	switch {
	case s.Pattern == load.Delay:
		return "once, whole and not early"
	case !s.Ordered():
		return "once and whole"
	}
	return "once, whole and in order"
}

// flowRow returns no row for a direction that was not measured.
func (s *Series) flowRow(side, label string) [][]string {
	rate, spread := s.summary(side+"-msg-s"), "-"
	if rate.n == 0 || label == "" {
		return nil
	}
	if rate.n > 1 && rate.median > 0 {
		spread = fmt.Sprintf("%.0f%%", 100*rate.deviation/rate.median)
	}
	row := []string{s.System, label, figure(rate.median), figure(s.summary(side + "-mb-s").median), spread}
	for _, l := range latencies {
		row = append(row, figure(s.summary(side+"-"+l.name+"-ms").median))
	}
	return [][]string{row}
}

// WriteTable writes the medians as text for a terminal, and then the goals.
func (r *Results) WriteTable(w io.Writer) error {
	var out strings.Builder
	for _, sc := range r.Scenarios {
		if sc.Title != "" {
			fmt.Fprintf(&out, "== %s: %s\n\n", plain(sc.Name), plain(sc.Title))
		}
		for _, point := range sc.points() {
			sec := sectionOf(point)
			fmt.Fprint(&out, plain(sec.Heading), "\n\n", sec.Flows, sec.Cost)
			for _, verdict := range sec.Verdicts {
				out.WriteString(plain(verdict) + "\n\n")
			}
		}
		for _, note := range sc.Skipped {
			out.WriteString("Skipped " + plain(note) + "\n\n")
		}
	}
	_, err := io.WriteString(w, strings.TrimSuffix(out.String()+r.goalTable().String(), "\n"))
	return err
}

// WriteCSV writes a row for each series, with the median and standard deviation of every metric.
func (r *Results) WriteCSV(w io.Writer) error {
	head := strings.Fields("scenario point system with pattern size rate runs sent failed unsent lost duplicated reordered corrupt early")
	for _, name := range metricNames {
		head = append(head, name, name+"-sd")
	}
	rows := [][]string{head}
	for _, sc := range r.Scenarios {
		for _, s := range sc.Series {
			rows = append(rows, s.csvRow(sc.Name))
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func (s *Series) csvRow(scenario string) (row []string) {
	spec := s.spec()
	for _, text := range []string{scenario, s.Point, s.System, particulars(spec), spec.Pattern} {
		// A spreadsheet would run these as formulas.
		if text = plain(text); strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
			text = "'" + text
		}
		row = append(row, text)
	}
	var counts [8]int64
	for _, run := range s.Runs {
		f := run.Faults
		for i, n := range []int64{run.Sent, f.Failed, f.Unsent, f.Lost, f.Duplicated, f.Reordered, f.Corrupt, f.Early} {
			counts[i] += n
		}
	}
	for _, n := range append([]int64{int64(spec.Size), int64(spec.Rate), int64(len(s.Runs))}, counts[:]...) {
		row = append(row, strconv.FormatInt(n, 10))
	}
	number := func(v float64, known bool) string {
		if !known {
			return ""
		}
		return strconv.FormatFloat(math.Round(v*1e4)/1e4, 'f', -1, 64)
	}
	for _, name := range metricNames {
		sum := s.summary(name)
		row = append(row, number(sum.median, sum.n > 0), number(sum.deviation, sum.n > 1))
	}
	return row
}

// Brief sums up one run in a few words.
func Brief(o *load.Outcome) string {
	s := Series{Runs: []*load.Outcome{o}}
	side, _, _ := s.latencySide()
	brief := figure(s.throughput()) + " MB/s"
	if p99 := s.summary(side + "-p99-ms"); p99.n > 0 {
		brief += ", p99 " + figure(p99.median) + " ms"
	}
	if err := o.Err(); err != nil {
		brief += ", " + plain(err.Error())
	}
	return brief
}
