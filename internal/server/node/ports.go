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
	kafka    net.Listener
	raft     net.Listener // nil when none was asked for
	raftHost string       // as it was given
	// What clients are told.
	host string
	port uint16

	guard Guard
	tls   *certs.Broker
}

// Bind listens for clients on listen, and for peers on raft unless that is
// empty. Clients are told advertise or, if that is empty, the bound address.
// An exposed port is refused before any is opened.
func (g Guard) Bind(listen, advertise, raft string) (*Ports, error) {
	host, _, err := net.SplitHostPort(listen)
	if err != nil {
		return nil, fmt.Errorf("listen address %q is not HOST:PORT", listen)
	}
	p := &Ports{host: host, guard: g}
	if advertise != "" {
		if p.host, p.port, err = splitReachable("advertised", advertise); err != nil {
			return nil, err
		}
	} else if wildcard(host) {
		return nil, fmt.Errorf("listen address %s names no host that clients could connect to: give an address to advertise", listen)
	}
	if p.tls, err = g.prepare(listen, p.host, raft); err != nil {
		return nil, err
	}

	if p.kafka, err = bind("clients", listen); err != nil {
		return nil, err
	}
	if advertise == "" {
		p.port = uint16(p.kafka.Addr().(*net.TCPAddr).Port)
	}
	p.kafka = p.tls.ListenForClients(p.kafka)
	if raft != "" {
		if p.raft, err = bind("peers", raft); err != nil {
			p.Close()
			return nil, err
		}
		p.raft = p.tls.ListenForPeers(p.raft)
		p.raftHost, _, _ = net.SplitHostPort(raft) // it has been bound
	}
	return p, nil
}

// Addr returns the address that clients are told.
func (p *Ports) Addr() string { return net.JoinHostPort(p.host, strconv.Itoa(int(p.port))) }

// RaftAddr returns the bound address for peers, or "" if there is none.
func (p *Ports) RaftAddr() string {
	if p.raft == nil {
		return ""
	}
	return p.raft.Addr().String()
}

// Close releases the ports. It may be called more than once.
func (p *Ports) Close() {
	_ = p.kafka.Close()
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
