package web

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	profilesPath = "/debug/pprof/"
	// maxProfileSeconds leaves time to send the profile within writeTimeout.
	maxProfileSeconds = 45
	maxProfiles       = 2
)

// A profiler serves what 'go tool pprof' and 'go tool trace' read. It does not use net/http/pprof,
// whose import would also publish the profiles, unguarded, on the default mux of every program
// that embeds a broker.
type profiler struct{ turns turns }

func (p profiler) serve(w http.ResponseWriter, r *http.Request, sites []*site) {
	if !sites[0].AdmitAdmin(w, r) || !p.turns.take(w, "profiles") {
		return
	}
	defer p.turns.give()
	w.Header().Set("Content-Type", "application/octet-stream")
	switch name := r.URL.Path[len(profilesPath):]; name {
	case "profile":
		record(w, r, "30", pprof.StartCPUProfile, pprof.StopCPUProfile)
	case "trace":
		record(w, r, "1", trace.Start, trace.Stop)
	case "allocs", "goroutine", "heap":
		snapshot(w, r, pprof.Lookup(name))
	default:
		http.Error(w, "the profiles under "+profilesPath+" are allocs, goroutine, heap, profile and trace", http.StatusNotFound)
	}
}

func record(w http.ResponseWriter, r *http.Request, defaultSeconds string, start func(io.Writer) error, stop func()) {
	seconds, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("seconds"), defaultSeconds))
	if err != nil || seconds < 1 || seconds > maxProfileSeconds {
		http.Error(w, fmt.Sprintf("seconds must be a whole number from 1 to %d", maxProfileSeconds), http.StatusBadRequest)
		return
	}
	if err := start(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer stop()
	notify.Sleep(r.Context(), time.Duration(seconds)*time.Second, nil)
}

func snapshot(w http.ResponseWriter, r *http.Request, profile *pprof.Profile) {
	debug, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("debug"), "0"))
	if err != nil || debug < 0 || debug > 2 || r.URL.Query().Has("seconds") {
		http.Error(w, "this profile is a snapshot: it takes debug=1 or debug=2, and no seconds", http.StatusBadRequest)
		return
	}
	if debug > 0 {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	}
	_ = profile.WriteTo(w, debug) // only the client's leaving can fail it
}
