//go:build faults

package faults

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

// network puts a proxy before each broker's client port, and one on the way
// from each broker to each other.
type network struct {
	ids          []int32          // the members
	spares       []int32          // machines that the checker knows of, and that a fault may have join
	machines     []int32          // with those that are yet to join, and those that have left
	listen, raft map[int32]string // where the brokers really are
	clients      map[int32]*proxy
	links        map[[2]int32]*proxy // by who dials whom
	certs        certs.Config        // every broker's; zero without TLS
	trust        *tls.Config         // a client's; nil without TLS
}

func newNetwork(t testing.TB, size int) *network {
	n := &network{listen: map[int32]string{}, raft: map[int32]string{}, clients: map[int32]*proxy{}, links: map[[2]int32]*proxy{}}
	for range size {
		n.ids = append(n.ids, n.addMachine(t))
	}
	return n
}

// useTLS puts TLS on every port, and must come before any broker. Brokers speak it
// through the proxies between them. For clients, the proxies speak it.
func (n *network) useTLS(t testing.TB) {
	set := certstest.New(t)
	n.certs, n.trust = certs.Config{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA}, set.Trust(t)
	n.trust.ServerName, n.trust.ClientSessionCache = "127.0.0.1", tls.NewLRUClientSessionCache(0)
	for _, p := range n.clients {
		p.secure(n.trust)
	}
}

// secured makes a client's connection speak TLS, unless trust is nil.
func secured(plain net.Conn, trust *tls.Config) net.Conn {
	if trust == nil {
		return plain
	}
	return abruptTLS{tls.Client(plain, trust)}
}

// abruptTLS closes as a broken network does, without a word and without waiting.
type abruptTLS struct{ *tls.Conn }

func (c abruptTLS) Close() error { return c.NetConn().Close() }

// addMachine returns the id of a broker that has its addresses, and is no member yet.
func (n *network) addMachine(t testing.TB) int32 {
	id := int32(len(n.machines) + 1)
	n.listen[id], n.raft[id] = proctest.ReserveAddr(t), proctest.ReserveAddr(t)
	n.clients[id] = startProxy(t, n.listen[id])
	n.clients[id].secure(n.trust)
	for _, other := range n.machines {
		n.links[[2]int32{id, other}], n.links[[2]int32{other, id}] = startProxy(t, n.raft[other]), startProxy(t, n.raft[id])
	}
	n.machines = append(n.machines, id)
	return id
}

func (n *network) others(id int32) (ids []int32) {
	for _, other := range n.ids {
		if other != id {
			ids = append(ids, other)
		}
	}
	return ids
}

func (n *network) link(from, to int32) *proxy { return n.links[[2]int32{from, to}] }

// addrs lists the addresses for clients.
func (n *network) addrs() (addrs []string) {
	for _, id := range n.ids {
		addrs = append(addrs, n.clients[id].addr())
	}
	return addrs
}

// peers gives the Raft addresses as one broker is to know them.
func (n *network) peers(id int32) map[int32]string {
	peers := map[int32]string{id: n.raft[id]}
	for _, other := range n.others(id) {
		peers[other] = n.link(id, other).addr()
	}
	return peers
}

// silence holds all bytes from one broker to another, whichever of them dialled.
func (n *network) silence(from, to int32) (release func()) {
	return together(n.link(from, to).hold(outward), n.link(to, from).hold(back))
}

// unplug breaks all of a broker's connections. No byte that it sends after the
// return reaches anyone.
func (n *network) unplug(id int32) (release func()) {
	releases := []func(){n.clients[id].refuse()}
	for _, other := range n.others(id) {
		releases = append(releases, n.link(id, other).refuse(), n.link(other, id).refuse())
	}
	return together(releases...)
}

func together(steps ...func()) func() {
	return func() {
		for _, step := range steps {
			step()
		}
	}
}
