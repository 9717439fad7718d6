package report

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// WriteSVG plots the headline: the throughput of every valid series that ran at full speed.
func (r *Results) WriteSVG(w io.Writer) error {
	picture := r.headline()
	if picture == nil {
		return errors.New("the results have no valid run at full speed to plot")
	}
	_, err := w.Write(picture)
	return err
}

func (r *Results) headline() []byte {
	const rowHeight = 15
	p := newPlot("Throughput: the median of the repeats", "MB/s of payload", "")
	var ticks plot.ConstantTicks
	var values plotter.XYLabels
	var systems []string
	row := 0.0
	for _, sc := range r.Scenarios {
		for _, point := range sc.points() {
			group := fmt.Sprintf("%s, %s B:  ", sc.Name, humanize.Comma(int64(point[0].spec().Size)))
			if other := strings.TrimPrefix(point[0].without("size"), point[0].System); other != "" {
				group = strings.Replace(group, ":  ", ","+other+":  ", 1)
			}
			for _, s := range point {
				bar, err := plotter.NewBarChart(plotter.Values{s.throughput()}, rowHeight-4)
				if err != nil || s.throughput() <= 0 || s.spec().Rate > 0 || s.err() != nil {
					continue
				}
				family, _, _ := strings.Cut(s.System, "-")
				if !slices.Contains(systems, family) {
					systems = append(systems, family)
				}
				bar.Horizontal, bar.XMin, bar.Width, bar.LineStyle.Width = true, row, rowHeight-4, 0
				bar.Color = palette[slices.Index(systems, family)%len(palette)]
				p.Add(bar)
				ticks = append(ticks, plot.Tick{Value: row, Label: plain(group + s.System)})
				values.XYs, values.Labels = append(values.XYs, plotter.XY{X: s.throughput(), Y: row}), append(values.Labels, figure(s.throughput()))
				group, row = "", row-1
			}
			if group == "" {
				row -= 0.6
			}
		}
	}
	labels, err := plotter.NewLabels(values)
	if err != nil || len(ticks) == 0 {
		return nil
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font, labels.TextStyle[i].YAlign = sans, text.YCenter
	}
	labels.Offset.X = 4
	p.Add(labels)
	p.X.Tick.Marker = plot.TickerFunc(evenTicks)
	p.Y.Tick.Marker, p.Y.Tick.Length, p.Y.Width, p.X.Max = ticks, 0, 0, p.X.Max*1.08
	return svg(p, 620, vg.Length(-row*rowHeight+75))
}
