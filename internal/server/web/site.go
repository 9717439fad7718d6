package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Broker is what a broker shows on the port. All of it is required.
type Broker struct {
	ID int32
	// Ready reports whether clients should be sent to it, and CaughtUp whether all
	// of its replicas are in sync.
	Ready, CaughtUp func() bool
	// Admit reports whether a request may see Metrics, and AdmitAdmin whether it may take
	// profiles. If not, they have answered it.
	Admit, AdmitAdmin func(http.ResponseWriter, *http.Request) bool
	Metrics           prometheus.Gatherer
	Console, API      http.Handler
}

// A site is an attached Broker.
type site struct {
	Broker
	attached context.Context
	visits   sync.WaitGroup
}

// Attach shows a broker until detach, which ends the requests that use it and
// waits for them.
func (s *Server) Attach(b Broker) (detach func()) {
	attached, end := context.WithCancel(context.Background())
	added := &site{Broker: b, attached: attached}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sites = append(slices.Clone(s.sites), added)
	slices.SortFunc(s.sites, func(a, b *site) int { return cmp.Compare(a.ID, b.ID) })
	return func() {
		s.mu.Lock()
		s.sites = slices.DeleteFunc(slices.Clone(s.sites), func(other *site) bool { return other == added })
		s.mu.Unlock()
		end()
		added.visits.Wait()
	}
}

// visit returns the first n sites, which stay attached until leave.
func (s *Server) visit(n int) (sites []*site, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sites = s.sites[:min(n, len(s.sites))]
	for _, visited := range sites {
		visited.visits.Add(1)
	}
	return sites, func() {
		for _, visited := range sites {
			visited.visits.Done()
		}
	}
}

// withSites runs serve with the first n sites, or answers that there are none.
// The request is cut short if one of them detaches, so that a slow client cannot
// hold up a broker's stop.
func (s *Server) withSites(n int, serve func(http.ResponseWriter, *http.Request, []*site)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		sites, leave := s.visit(n)
		defer leave()
		if len(sites) == 0 {
			refuse(w, r, http.StatusServiceUnavailable, "not ready")
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		for _, visited := range sites {
			defer onEnd(visited.attached, func() {
				cancel()
				socket := http.NewResponseController(w)
				_ = socket.SetReadDeadline(time.Now())
				_ = socket.SetWriteDeadline(time.Now().Add(time.Second))
			})()
		}
		serve(w, r.WithContext(ctx), sites)
	}
}

// onEnd is context.AfterFunc with a stop that waits for fn, if that has begun.
func onEnd(ctx context.Context, fn func()) (stop func()) {
	done := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() { defer close(done); fn() })
	return func() {
		if !prevent() {
			<-done
		}
	}
}
