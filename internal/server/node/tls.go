package node

import (
	"fmt"
	"log/slog"
	"net"
	"slices"

	"github.com/raftwood/raftwood/internal/base/certs"
)

// ExposedError means that a port would be open to other machines with no
// authentication, and that Guard.Insecure does not allow it.
type ExposedError struct {
	Port, Address string
	ForPeers      bool
	Listener      string // if it is a named one
}

// Fact is the error without its remedy.
func (e *ExposedError) Fact() string {
	return fmt.Sprintf("other machines could use the %s port, %s, with no authentication", e.Port, e.Address)
}

func (e *ExposedError) Error() string {
	if e.Listener != "" {
		return e.Fact() + "; set Auth and take no anonymous login, or allow that with the listener's Insecure"
	}
	if e.ForPeers {
		return e.Fact() + "; set TLS, or allow that with Insecure"
	}
	return e.Fact() + "; set Auth or TLS.Mutual, or allow that with Insecure"
}

// Guard says what protects a node's ports. The zero value has nothing, and so
// allows loopback only.
type Guard struct {
	TLS      certs.Config
	Login    bool         // clients must authenticate
	Tokens   bool         // there is an OAuth provider
	Insecure bool         // allows any port to be exposed
	Logger   *slog.Logger // hears of failed handshakes; may be nil
}

// CheckHTTP refuses an HTTP port that would be exposed.
func (g Guard) CheckHTTP(address string) error { return g.checkForClients("HTTP", address) }

func (g Guard) checkForClients(port, address string) error {
	return g.check(ExposedError{Port: port, Address: address}, g.Login || g.TLS.Mutual)
}

// check refuses a port that is neither protected nor on loopback.
func (g Guard) check(exposed ExposedError, protected bool) error {
	port, address := exposed.Port, exposed.Address
	if protected || g.Insecure || address == "" {
		return nil
	}
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("%s address %q is not HOST:PORT", port, address)
	}
	if !wildcard(host) {
		ips, err := net.LookupIP(host)
		if err != nil {
			return fmt.Errorf("%s address %s: %w", port, address, err)
		}
		if !slices.ContainsFunc(ips, func(ip net.IP) bool { return !ip.IsLoopback() }) {
			return nil
		}
	}
	return &exposed
}

// prepare checks a node's addresses and reads its certificates, before any port
// is opened. host is the one that clients are told.
func (g Guard) prepare(listen, host, raft string) (*certs.Broker, error) {
	if err := g.checkForClients("client", listen); err != nil {
		return nil, err
	}
	if err := g.check(ExposedError{Port: "Raft", Address: raft, ForPeers: true}, g.TLS.Cert != ""); err != nil {
		return nil, err
	}
	return certs.Open(g.TLS, []string{host}, raft != "", g.Logger)
}
