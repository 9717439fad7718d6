package report

import (
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Parse(pageSource))

// A picture is a plot inside the page. As an image it can run no script.
type picture struct {
	Alt    string
	Source template.URL
}

func pictures(alt string, plot []byte) []picture {
	if plot == nil {
		return nil
	}
	return []picture{{alt, template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(plot))}}
}

// WriteHTML writes one page that needs no other file.
func (r *Results) WriteHTML(w io.Writer) error {
	type chapter struct {
		*Scenario
		Sections []section
		Plots    []picture
	}
	var chapters []chapter
	for _, sc := range r.Scenarios {
		c := chapter{Scenario: sc}
		c.Plots = append(pictures("Throughput by size", sc.throughputBySize()), pictures("Latency against load", sc.latencyAgainstLoad())...)
		for _, point := range sc.points() {
			c.Sections = append(c.Sections, sectionOf(point))
			c.Plots = append(c.Plots, pictures("Latency distribution", distribution(point))...)
		}
		chapters = append(chapters, c)
	}
	return page.Execute(w, map[string]any{
		"Results": r, "Goals": r.goalTable(), "Headline": pictures("Throughput", r.headline()), "Chapters": chapters,
	})
}
