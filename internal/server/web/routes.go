package web

import (
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxScrapes is how many requests for metrics are served at once.
const maxScrapes = 4

const allSites = math.MaxInt

func (s *Server) routes(cfg Config) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/healthz", readOnly(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }))
	mux.Handle("/readyz", readOnly(s.withSites(allSites, serveReadiness)))
	mux.Handle("/metrics", s.certified(readOnly(s.withSites(allSites, newScraper().serve))))
	mux.Handle(profilesPath, s.certified(readOnly(s.withSites(1, profiler{make(turns, maxProfiles)}.serve))))
	mux.Handle(apiPath, s.certified(s.api(cfg.RefuseAPI)))
	mux.Handle("/", s.certified(s.withSites(1, serveConsole)))
	return mux
}

// certified demands the client certificate that the handshake let pass.
func (s *Server) certified(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.mutual && len(r.TLS.VerifiedChains) == 0 {
			refuse(w, r, http.StatusForbidden, "this broker admits only clients that show a certificate")
			return
		}
		serve(w, r)
	}
}

func serveConsole(w http.ResponseWriter, r *http.Request, sites []*site) {
	sites[0].Console.ServeHTTP(w, r)
}

func readOnly(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD are served here", http.StatusMethodNotAllowed)
			return
		}
		serve(w, r)
	}
}

// serveReadiness gives no reason, since anybody may ask. It refuses an unknown
// query, or a misspelt one would let a rolling restart go on too early.
func serveReadiness(w http.ResponseWriter, r *http.Request, sites []*site) {
	caughtUp := r.URL.RawQuery != ""
	if caughtUp && !slices.Contains([]string{"caught-up", "caught-up=", "caught-up=1", "caught-up=true"}, r.URL.RawQuery) {
		http.Error(w, "the only query is ?caught-up", http.StatusBadRequest)
		return
	}
	if slices.ContainsFunc(sites, func(s *site) bool { return !s.Ready() || caughtUp && !s.CaughtUp() }) {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

type scraper struct {
	process *prometheus.Registry // its figures come once, however many brokers there are
	turns   turns
}

func newScraper() scraper {
	s := scraper{prometheus.NewRegistry(), make(turns, maxScrapes)}
	s.process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return s
}

func (s scraper) serve(w http.ResponseWriter, r *http.Request, sites []*site) {
	if !sites[0].Admit(w, r) || !s.turns.take(w, "scrapes") {
		return
	}
	defer s.turns.give()
	all := prometheus.Gatherers{s.process}
	for _, site := range sites {
		all = append(all, site.Metrics)
	}
	promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}
