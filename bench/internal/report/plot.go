package report

import (
	"bytes"
	"cmp"
	"image/color"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// palette is Okabe and Ito's, which the colour-blind can tell apart.
var palette = []color.RGBA{{0, 114, 178, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}, {86, 180, 233, 255}, {213, 94, 0, 255}}

var sans = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}

func newPlot(title, x, y string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = plain(title), x, y
	for _, style := range []*text.Style{&p.Title.TextStyle, &p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle} {
		style.Font = sans
	}
	p.Title.TextStyle.Font.Size, p.Title.Padding = 12, 8
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.Padding = true, true, 6, 2
	return p
}

func svg(p *plot.Plot, width, height vg.Length) []byte {
	const margin = 10
	canvas := vgsvg.New(width, height)
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -margin, margin, -margin))
	var out bytes.Buffer
	_, _ = canvas.WriteTo(&out) // to memory
	return bytes.ReplaceAll(out.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
}

// curves gathers the lines of a plot, in the order in which they first appear.
type curves struct {
	names  []string
	points map[string]plotter.XYs
}

func (c *curves) add(name string, x, y float64) {
	if !(x > 0 && y > 0) { // no place on a logarithmic axis
		return
	}
	if c.points == nil {
		c.points = map[string]plotter.XYs{}
	}
	if c.points[name] == nil {
		c.names = append(c.names, name)
	}
	c.points[name] = append(c.points[name], plotter.XY{X: x, Y: y})
}

// draw returns nil if no line has two points. The x axis is logarithmic.
func (c *curves) draw(p *plot.Plot, dots bool, logY bool) []byte {
	if !slices.ContainsFunc(c.names, func(name string) bool { return len(c.points[name]) > 1 }) {
		return nil
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{225}, color.Gray{225}
	p.Add(grid)
	for i, name := range c.names {
		slices.SortStableFunc(c.points[name], func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		line, marks, err := plotter.NewLinePoints(c.points[name])
		if err != nil {
			continue
		}
		line.Color, line.Width, marks.Color, marks.Shape = palette[i%len(palette)], 1.5, palette[i%len(palette)], draw.CircleGlyph{}
		if i >= len(palette) {
			line.Dashes = []vg.Length{4, 2}
		}
		if p.Add(line); dots {
			p.Add(marks)
		}
		p.Legend.Add(plain(name), line)
	}
	p.X.Scale, p.X.Min, p.X.Max = plot.LogScale{}, p.X.Min/1.05, p.X.Max*1.05
	if logY {
		p.Y.Scale, p.Y.Min, p.Y.Max = plot.LogScale{}, p.Y.Min/1.3, p.Y.Max*2
		p.Y.Tick.Marker = plot.TickerFunc(roundTicks)
	} else {
		p.Y.Min, p.Y.Max, p.Y.Tick.Marker = 0, p.Y.Max*1.3, plot.TickerFunc(evenTicks)
	}
	return svg(p, 400, 260)
}

// roundTicks marks 1, 2 and 5 times the powers of ten.
func roundTicks(least, most float64) (ticks []plot.Tick) {
	for power := math.Floor(math.Log10(least)); power <= math.Log10(most); power++ {
		for _, step := range []float64{1, 2, 5} {
			if v := step * math.Pow(10, power); v >= least && v <= most {
				ticks = append(ticks, plot.Tick{Value: v, Label: tickLabel(v)})
			}
		}
	}
	return ticks
}

// evenTicks marks a few round steps from 0.
func evenTicks(_, most float64) (ticks []plot.Tick) {
	step := roundTicks(most/7, most/2)[0].Value // any span of 2.5 times holds one
	for v := 0.0; v <= most; v += step {
		ticks = append(ticks, plot.Tick{Value: v, Label: tickLabel(v)})
	}
	return ticks
}

func tickLabel(v float64) string { return humanize.Commaf(math.Round(v*1e4) / 1e4) }

// latencySide says which latency tells most about a series.
func (s *Series) latencySide() (side, what string, flow func(*load.Outcome) load.Flow) {
	switch {
	case len(s.Runs[0].Receive.Latency) == 0:
		return "send", "Acknowledgement latency", sent
	case s.spec().Pattern == load.Delay:
		return "receive", "Lateness", received
	}
	return "receive", "End-to-end latency", received
}

// distribution plots latency by percentile, over all repeats.
func distribution(point []*Series) []byte {
	var c curves
	_, what, flow := point[0].latencySide()
	for _, s := range point {
		var all load.Histogram
		for _, run := range s.Runs {
			all = append(all, flow(run).Latency...)
		}
		slices.SortFunc(all, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
		for oneIn := 1.1; oneIn <= min(float64(all.Total()), 2e5); oneIn *= 1.1 {
			c.add(s.System, oneIn, all.Percentile(100-100/oneIn))
		}
	}
	p := newPlot(words(what, point[0].Point), "percentile", "ms")
	p.X.Tick.Marker = plot.ConstantTicks{
		{Value: 2, Label: "50"}, {Value: 10, Label: "90"}, {Value: 100, Label: "99"},
		{Value: 1e3, Label: "99.9"}, {Value: 1e4, Label: "99.99"}, {Value: 1e5, Label: "99.999"},
	}
	return c.draw(p, false, true)
}

// without names a series among those that differ only in one key.
func (s *Series) without(key string) string {
	return words(s.System, strings.Join(slices.DeleteFunc(strings.Fields(s.Point), func(pair string) bool { return strings.HasPrefix(pair, key+"=") }), " "))
}

func (s *Series) throughput() float64 {
	if sum := s.summary("send-mb-s"); sum.n > 0 && !s.spec().ZeroMQ() && s.spec().Pattern != load.Queue {
		return sum.median
	}
	return s.summary("receive-mb-s").median
}

func (sc *Scenario) throughputBySize() []byte {
	var c curves
	var ticks plot.ConstantTicks
	for _, s := range sc.Series {
		size := s.spec().Size
		c.add(s.without("size"), float64(size), s.throughput())
		ticks = append(ticks, plot.Tick{Value: float64(size), Label: strings.Replace(humanize.IBytes(uint64(size)), ".0", "", 1)})
	}
	p := newPlot("Throughput by size", "record size", "MB/s")
	p.X.Tick.Marker = slices.Compact(ticks)
	return c.draw(p, true, false)
}

func (sc *Scenario) latencyAgainstLoad() []byte {
	var c curves
	for _, s := range sc.Series {
		side, _, _ := s.latencySide()
		c.add(s.without("rate"), float64(s.spec().Rate), s.summary(side+"-p99-ms").median)
	}
	p := newPlot("Latency against load", "offered msg/s", "p99 ms")
	p.X.Tick.Marker = plot.TickerFunc(roundTicks)
	return c.draw(p, true, true)
}
