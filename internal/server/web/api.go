package web

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/gateway/httpapi"
)

const (
	apiPath = "/v1/"
	// maxAPIRequests is above the API's own limit on those that wait, so that followers cannot keep senders out.
	maxAPIRequests = 5000
)

func forAPI(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, apiPath) }

// refuse answers in the form that the request's route has for errors.
func refuse(w http.ResponseWriter, r *http.Request, status int, cause string) {
	if forAPI(r) {
		httpapi.Refuse(w, status, cause)
	} else {
		http.Error(w, cause, status)
	}
}

// api counts its requests apart from the other connections, so that they cannot keep a health check out.
func (s *Server) api(refuseAt func(netip.Addr) error) http.HandlerFunc {
	underWay := make(turns, min(maxAPIRequests, capacity.Process().Descriptors/9))
	serve := s.withSites(1, func(w http.ResponseWriter, r *http.Request, sites []*site) { sites[0].API.ServeHTTP(w, r) })
	return func(w http.ResponseWriter, r *http.Request) {
		if local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); refuseAt != nil {
			if err := refuseAt(local.AddrPort().Addr().Unmap()); err != nil {
				refuse(w, r, http.StatusForbidden, err.Error())
				return
			}
		}
		select {
		case underWay <- struct{}{}:
			defer underWay.give()
			s.crowd.excuse(r)
			serve(w, r)
		default:
			refuse(w, r, http.StatusTooManyRequests, fmt.Sprintf("this broker has its limit of %d requests under way", cap(underWay)))
		}
	}
}
