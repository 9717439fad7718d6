package node

import (
	"errors"
	"net"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// admitHTTP returns a check that passes a user who may do op, called verb, to the cluster. It answers any other.
func (n *Node) admitHTTP(op access.Operation, verb string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		switch err := n.authorizeHTTP(r, op); {
		case err == nil:
			return true
		case errors.Is(err, kerr.ClusterAuthorizationFailed):
			http.Error(w, err.Error(), http.StatusForbidden)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="raftwood", charset="UTF-8"`)
			http.Error(w, "this needs the name and password of a user who may "+verb+" the cluster", http.StatusUnauthorized)
		}
		return false
	}
}

func (n *Node) authorizeHTTP(r *http.Request, op access.Operation) error {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if user, password, given := r.BasicAuth(); given && n.gate.Required() {
		return n.gate.Authorize(r.Context(), user, password, host, op, access.Cluster, access.ClusterName)
	}
	if r.TLS != nil {
		if user, ok := certs.User(*r.TLS); ok {
			return n.gate.Rights(access.Identify(user, host)).CheckCluster(op)
		}
	}
	if !n.gate.Required() {
		return n.gate.Rights(access.Identify("", host)).CheckCluster(op)
	}
	return kerr.SaslAuthenticationFailed
}
