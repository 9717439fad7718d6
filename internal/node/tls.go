package node

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"

	"github.com/raftwood/raftwood/internal/certs"
)

// ErrExposed means that a port would be open to other machines with no
// authentication, and that Guard.Insecure does not allow it.
var ErrExposed = errors.New("other machines could use it with no authentication")

// Guard says what protects a node's ports. The zero value has nothing, and so
// allows loopback only.
type Guard struct {
	TLS      certs.Config
	Login    bool         // clients must authenticate
	Insecure bool         // allows any port to be exposed
	Logger   *slog.Logger // hears of failed handshakes; may be nil
}

// CheckHTTP refuses an HTTP port that would be exposed.
func (g Guard) CheckHTTP(address string) error { return g.checkForClients("HTTP", address) }

func (g Guard) checkForClients(port, address string) error {
	return g.check(port, address, g.Login || g.TLS.Mutual, "turn on authentication or mutual TLS")
}

// check refuses a port that is neither protected nor on loopback.
func (g Guard) check(port, address string, protected bool, remedy string) error {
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
	return fmt.Errorf("%s port %s: %w; %s, or allow it as insecure", port, address, ErrExposed, remedy)
}

// prepare checks a node's addresses and reads its certificates, before any port
// is opened. host is the one that clients are told.
func (g Guard) prepare(listen, host, raft string) (*certs.Broker, error) {
	if err := g.checkForClients("client", listen); err != nil {
		return nil, err
	}
	if err := g.check("Raft", raft, g.TLS.Cert != "", "give the brokers certificates"); err != nil {
		return nil, err
	}
	return certs.Open(g.TLS, []string{host}, raft != "", g.Logger)
}

// Guard returns what the ports were bound with.
func (p *Ports) Guard() Guard { return p.guard }

// TLS returns the node's side of TLS, which is nil but usable when TLS is off.
func (p *Ports) TLS() *certs.Broker { return p.tls }
