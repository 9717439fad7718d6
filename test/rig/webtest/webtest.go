// Package webtest reads a broker's HTTP port in tests.
package webtest

import (
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/raftwood/raftwood/test/rig/wait"
)

// Port is an HTTP port, and who asks it.
type Port struct {
	Addr           string
	TLS            *tls.Config
	User, Password string
}

// Answer is a response, read whole.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Do sends a request with headers given as name and value in turn, Host among them.
func (p Port) Do(t testing.TB, method, path string, body io.Reader, headers ...string) Answer {
	t.Helper()
	scheme := "http://"
	if p.TLS != nil {
		scheme = "https://"
	}
	req, err := http.NewRequestWithContext(t.Context(), method, scheme+p.Addr+path, body)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	if req.Host = req.Header.Get("Host"); p.User != "" {
		req.SetBasicAuth(p.User, p.Password)
	}
	resp, err := (&http.Transport{TLSClientConfig: p.TLS, DisableKeepAlives: true}).RoundTrip(req)
	must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(t, err)
	return Answer{resp.StatusCode, resp.Header, string(text)}
}

// Get is Do for a GET.
func (p Port) Get(t testing.TB, path string, headers ...string) Answer {
	t.Helper()
	return p.Do(t, http.MethodGet, path, nil, headers...)
}

// Expect fails the test unless a GET has the status.
func (p Port) Expect(t testing.TB, path string, status int, headers ...string) Answer {
	t.Helper()
	a := p.Get(t, path, headers...)
	if a.Status != status {
		t.Fatalf("GET %s %q: %d %.200q, want %d", path, headers, a.Status, a.Body, status)
	}
	return a
}

// Await waits until a GET has the status.
func (p Port) Await(t testing.TB, path string, status int) {
	t.Helper()
	wait.For(t, path+" to answer "+http.StatusText(status), func() bool { return p.Get(t, path).Status == status })
}

// Metrics is one scrape, by name.
type Metrics map[string]*dto.MetricFamily

// Scrape reads and parses /metrics.
func (p Port) Scrape(t testing.TB) Metrics {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(p.Expect(t, "/metrics", http.StatusOK).Body))
	must(t, err)
	return families
}

// AwaitSum waits until Sum gives want.
func (p Port) AwaitSum(t testing.TB, want float64, name string, labels ...string) {
	t.Helper()
	var got float64
	defer func() {
		if got != want {
			t.Logf("it is %v, want %v", got, want)
		}
	}()
	wait.For(t, name+" "+strings.Join(labels, " "), func() bool {
		m := p.Scrape(t)
		got = m.Sum(name, labels...)
		return got == want && len(m.Series(name, labels...)) > 0
	})
}

// Series returns those of raftwood_NAME that have all the labels, each given as NAME=VALUE.
func (m Metrics) Series(name string, labels ...string) (found []*dto.Metric) {
	for _, series := range m["raftwood_"+name].GetMetric() {
		matches := 0
		for _, has := range series.GetLabel() {
			for _, wanted := range labels {
				if wanted == has.GetName()+"="+has.GetValue() {
					matches++
				}
			}
		}
		if matches == len(labels) {
			found = append(found, series)
		}
	}
	return found
}

// Sum adds up the values of Series, or for histograms their counts.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for _, s := range m.Series(name, labels...) {
		sum += s.GetCounter().GetValue() + s.GetGauge().GetValue() + float64(s.GetHistogram().GetSampleCount())
	}
	return sum
}

// Seconds adds up the sums of the histograms in Series.
func (m Metrics) Seconds(name string, labels ...string) (sum float64) {
	for _, s := range m.Series(name, labels...) {
		sum += s.GetHistogram().GetSampleSum()
	}
	return sum
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
