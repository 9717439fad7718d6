package replication

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

// greetingPause is the time between greetings to a member that is down.
const greetingPause = time.Second

// greeting is a discovery message. Brokers exchange it on a connection of its own, so they need not know
// each other as members yet.
type greeting struct {
	identity
	Addr string `json:"addr,omitempty"`
	// Supports is the newest feature level of the sender's release, or 0 for level 1.
	Supports formats.Level `json:"supports,omitempty"`
	// Process identifies the sender's process. It is 0 from a broker of feature level 1.
	Process uint64 `json:"process,omitempty"`
	// Alive lists the members that the sender reaches at their addresses in Members.
	Alive []int32 `json:"alive,omitempty"`
	// Joining marks a broker with an empty folder and Config.Join, which will never found a cluster.
	Joining bool `json:"joining,omitempty"`
	// Applies asks the receiver to have the sender admitted to the cluster.
	Applies bool `json:"applies,omitempty"`
	// Objection says why a join has failed. With Final, a retry would fail too.
	Objection string `json:"objection,omitempty"`
	Final     bool   `json:"final,omitempty"`
}

func (m *membership) greeting() greeting {
	g := greeting{identity: *m.identity.Load(), Addr: m.cfg.Advertise, Supports: m.cfg.MaxLevel, Process: m.mesh.Process()}
	g.Joining = g.Cluster == uuid.Nil && m.cfg.Join != ""
	g.Members = m.list()
	g.Alive = slices.DeleteFunc(without(g.Members.ids(), m.cfg.ID), func(node int32) bool { return !m.mesh.Alive(node) })
	return g
}

func (g greeting) encode() []byte {
	encoded, _ := json.Marshal(g) // no field can fail
	return encoded
}

// greet exchanges greetings with the broker at addr.
func (m *membership) greet(ctx context.Context, node int32, addr string, ours greeting) (greeting, error) {
	var theirs greeting
	reply, err := m.mesh.Greet(ctx, node, addr, ours.encode())
	if err != nil {
		return theirs, err
	}
	if err := json.Unmarshal(reply, &theirs); err != nil {
		return theirs, fmt.Errorf("its greeting cannot be read: %w", err)
	}
	m.learnFrom(theirs)
	return theirs, nil
}

func (m *membership) serveGreeting(ctx context.Context, request []byte) ([]byte, error) {
	var theirs greeting
	if err := json.Unmarshal(request, &theirs); err != nil {
		return nil, err
	}
	m.learnFrom(theirs)
	if theirs.Applies && m.identity.Load().Cluster != uuid.Nil {
		return m.answerJoiner(ctx, JoinRequest{ID: theirs.Node, Addr: theirs.Addr, Folder: theirs.Folder, supports: theirs.Supports}).encode(), nil
	}
	return m.greeting().encode(), nil
}

// learnFrom takes from another member's greeting a newer list of brokers, and the current addresses of
// that member and its live peers. It also notes an invitation, and fails on a second cluster.
func (m *membership) learnFrom(peer greeting) {
	switch own := m.identity.Load().Cluster; {
	case peer.Cluster == uuid.Nil || peer.Node == m.cfg.ID || own == peer.Cluster && m.mesh.IsDuplicate(peer.Node, peer.Process):
		return
	case own == uuid.Nil:
		if peer.Members.Version > 0 && peer.Members.Addrs[m.cfg.ID] == m.cfg.Advertise {
			m.invitation.Store(&peer)
		}
		return
	case own != peer.Cluster:
		if m.hasFoundedAgain(peer) {
			m.failWith(fmt.Errorf("broker %d at %s counts this broker as a member of another cluster; to return to it, empty the data folder %s and join that address",
				peer.Node, peer.Addr, m.cfg.Dir))
		}
		return
	}
	if err := m.set(peer.Members); err != nil && m.ctx.Err() == nil {
		m.cfg.Logger.Warn("took a newer list of brokers from a peer", "peer", peer.Node, "cause", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, node := range append(peer.Alive, peer.Node) {
		addr := peer.Members.Addrs[node]
		if m.stored().has(node) && isReachable(addr) && !m.mesh.Alive(node) && m.ctx.Err() == nil {
			m.heard[node] = addr
			m.connect()
		}
	}
}

// hasFoundedAgain detects that the founders of the peer's cluster all lost their folders after others had
// joined. With nobody else to ask, they have founded a second cluster, which is ours.
func (m *membership) hasFoundedAgain(peer greeting) bool {
	own := m.stored()
	return !own.has(peer.Node) && slices.Equal(own.ids(), slices.Sorted(maps.Keys(peer.Founders))) &&
		peer.Members.Addrs[m.cfg.ID] == m.cfg.Advertise
}

// isReachable is false for an empty address, and for a wildcard such as 0.0.0.0.
func isReachable(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	return addr != "" && (err != nil || host != "" && !net.ParseIP(host).IsUnspecified())
}

// awaitPeer greets a member, and waits a while for it to be up. The greeting helps if either broker has
// moved, or has an old list that lacks the other.
func (m *membership) awaitPeer(node int32) {
	ctx, cancel := context.WithTimeout(m.ctx, greetingPause)
	defer cancel()
	ours := m.greeting()
	m.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, controlTimeout)
		defer cancel()
		_, _ = m.greet(ctx, node, ours.Members.Addrs[node], ours) // the mesh logs why it is down
	})
	if m.mesh.AwaitAlive(ctx, node) != nil && m.stored().has(node) {
		<-ctx.Done()
	}
}

// greetContact greets the address in Config.Join while any member is down. If all brokers have moved, that
// is the only address that this broker knows.
func (m *membership) greetContact() {
	for m.cfg.Join != "" {
		if ours := m.greeting(); len(ours.Alive)+1 < len(ours.Members.Addrs) {
			ctx, cancel := context.WithTimeout(m.ctx, controlTimeout)
			_, _ = m.greet(ctx, mesh.AnyNode, m.cfg.Join, ours) // the contact may have left long ago
			cancel()
		}
		if !notify.Sleep(m.ctx, greetingPause, nil) {
			return
		}
	}
}
