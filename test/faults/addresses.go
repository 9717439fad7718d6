//go:build faults

package faults

import (
	"testing"

	"github.com/raftwood/raftwood/test/rig/proctest"
)

// moveAll brings all brokers back on other ports, where nothing that they have stored leads.
// Processes are told either all the new addresses, or only one broker's.
func moveAll(s *scene) injury {
	s.kill(s.network.ids...)
	s.network.renumber(s.t)
	if s.processes == nil {
		return injury{heal: s.restarter(s.network.ids...)}
	}
	p := s.processes
	p.tellDetours(s.network)
	tellPeers := func() {
		for _, id := range s.network.ids {
			p.place(s.network, id)
			p.RemoveFlag(id, "--join")
			p.AddFlags(id, "--peers", peersFlag(s.network.peers(id)))
		}
	}
	tellPeers()
	if s.random.IntN(2) == 0 {
		contact := s.pickOne()
		s.note("  which is the only one that the others are told of")
		for _, id := range s.network.ids {
			p.RemoveFlag(id, "--peers")
			p.AddFlags(id, "--join", s.network.raft[contact])
		}
	}
	return injury{heal: s.restarter(s.network.ids...), healed: tellPeers}
}

// renumber gives the members new ports, and new links between them. Only the proxies that
// clients dial stay where they are.
func (n *network) renumber(t testing.TB) {
	for _, id := range n.ids {
		n.listen[id], n.raft[id] = proctest.ReserveAddr(t), proctest.ReserveAddr(t)
		n.clients[id].redirect(n.listen[id])
		for _, from := range n.machines {
			if from != id {
				n.link(from, id).refuse()
				n.links[[2]int32{from, id}] = startProxy(t, n.raft[id])
			}
		}
	}
}
