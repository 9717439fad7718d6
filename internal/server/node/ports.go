package node

import (
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/raftwood/raftwood/internal/base/certs"
)

// Ports holds a node's listeners. They are bound before anything else happens,
// so that a port in use is found before the data folder is touched, and so that
// a cluster on free ports can learn its addresses.
type Ports struct {
	*clientPort // the default one, whose TLS is also that of the Raft and HTTP ports
	named       []*clientPort
	raft        net.Listener // nil when none was asked for
	raftHost    string       // as it was given
	guard       Guard
}

// Bind listens for clients on listen and on the named listeners, and for peers on
// raft unless that is empty. Clients are told advertise or, if that is empty, the
// bound address. An exposed port is refused before any is opened.
func (g Guard) Bind(listen, advertise, raft string, named ...Listener) (*Ports, error) {
	p, err := g.plan(listen, advertise, raft, named)
	if err != nil {
		return nil, err
	}
	if err := p.openAll(raft); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (g Guard) plan(listen, advertise, raft string, named []Listener) (p *Ports, err error) {
	if len(named) > maxListeners {
		return nil, fmt.Errorf("a broker has at most %d named listeners, not %d", maxListeners, len(named))
	}
	p = &Ports{guard: g}
	if p.clientPort, err = planPort(listen, advertise); err != nil {
		return nil, err
	}
	p.insecure = g.Insecure
	if p.tls, err = g.prepare(listen, p.host, raft); err != nil {
		return nil, err
	}
	for _, l := range named {
		c, err := g.planListener(l, p.forClients())
		if err != nil {
			return nil, fmt.Errorf("listener %.50q: %w", l.Name, err)
		}
		p.named = append(p.named, c)
	}
	return p, nil
}

func (p *Ports) openAll(raft string) (err error) {
	var sockets []net.Listener
	for _, c := range p.forClients() {
		if err := c.open(); err != nil {
			return err
		}
		sockets = append(sockets, c.socket)
	}
	certs.ShareHandshakes(sockets...)
	if raft == "" {
		return nil
	}
	if p.raft, err = bind("peers", raft); err != nil {
		return err
	}
	p.raft = p.tls.ListenForPeers(p.raft)
	p.raftHost, _, _ = net.SplitHostPort(raft) // it has been bound
	return nil
}

func (p *Ports) forClients() []*clientPort { return append([]*clientPort{p.clientPort}, p.named...) }

// RaftAddr returns the bound address for peers, or "" if there is none.
func (p *Ports) RaftAddr() string {
	if p.raft == nil {
		return ""
	}
	return p.raft.Addr().String()
}

// Close releases the ports. It may be called more than once.
func (p *Ports) Close() {
	for _, c := range p.forClients() {
		if c.socket != nil {
			_ = c.socket.Close()
		}
	}
	if p.raft != nil {
		_ = p.raft.Close()
	}
}

func bind(whom, address string) (net.Listener, error) {
	l, err := net.Listen("tcp", address)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err // without a second copy of the address
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s on %s: %w", whom, address, err)
	}
	return l, nil
}

// splitReachable parses an address that others are to connect to.
func splitReachable(what, address string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, fmt.Errorf("%s address %q is not HOST:PORT", what, address)
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 {
		return "", 0, fmt.Errorf("%s address %s needs a port from 1 to 65535", what, address)
	}
	if wildcard(host) {
		return "", 0, fmt.Errorf("%s address %s names no host that others could connect to", what, address)
	}
	return host, uint16(number), nil
}

func wildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
