package node

import (
	"errors"
	"net"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// admitScrape passes a user who may describe the cluster, and answers any other.
func (n *Node) admitScrape(w http.ResponseWriter, r *http.Request) bool {
	switch err := n.authorizeScrape(r); {
	case err == nil:
		return true
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		http.Error(w, err.Error(), http.StatusForbidden)
	default:
		w.Header().Set("WWW-Authenticate", `Basic realm="raftwood", charset="UTF-8"`)
		http.Error(w, "metrics need the name and password of a user who may describe the cluster", http.StatusUnauthorized)
	}
	return false
}

func (n *Node) authorizeScrape(r *http.Request) error {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if user, password, given := r.BasicAuth(); given && n.gate.Required() {
		return n.gate.Authorize(r.Context(), user, password, host, access.Describe, access.Cluster, access.ClusterName)
	}
	if r.TLS != nil {
		if user, ok := certs.User(*r.TLS); ok {
			return n.gate.Rights(access.Identify(user, host)).CheckCluster(access.Describe)
		}
	}
	if !n.gate.Required() {
		return n.gate.Rights(access.Identify("", host)).CheckCluster(access.Describe)
	}
	return kerr.SaslAuthenticationFailed
}
