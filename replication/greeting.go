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

// greetingPause separates the greetings to a member that is down.
const greetingPause = time.Second

// greeting is what two brokers tell each other outside the mesh's sessions, and
// so before they know each other as members.
type greeting struct {
	identity
	Addr string `json:"addr,omitempty"`
	// Supports is the newest feature level of the broker's release, or 0 for the first.
	Supports formats.Level `json:"supports,omitempty"`
	// Process is 0 from a broker of feature level 1.
	Process uint64 `json:"process,omitempty"`
	// Alive lists the members that it reaches at their addresses in Members.
	Alive []int32 `json:"alive,omitempty"`
	// Joining marks a broker with a blank folder that will never found a cluster.
	Joining bool `json:"joining,omitempty"`
	// Applies asks the other broker to have this one admitted.
	Applies bool `json:"applies,omitempty"`
	// Objection answers an application that has failed, for good if Final.
	Objection string `json:"objection,omitempty"`
	Final     bool   `json:"final,omitempty"`
}

func (h *Host) greeting() greeting {
	g := greeting{identity: *h.identity.Load(), Addr: h.cfg.Advertise, Supports: h.cfg.MaxLevel, Process: h.mesh.Process()}
	g.Joining = g.Cluster == uuid.Nil && h.cfg.Join != ""
	g.Members = h.Members()
	g.Alive = slices.DeleteFunc(without(g.Members.ids(), h.cfg.ID), func(node int32) bool { return !h.Alive(node) })
	return g
}

func (g greeting) encode() []byte {
	encoded, _ := json.Marshal(g) // no field can fail
	return encoded
}

// greet exchanges greetings with the broker at addr.
func (h *Host) greet(ctx context.Context, node int32, addr string, ours greeting) (greeting, error) {
	var theirs greeting
	reply, err := h.mesh.Greet(ctx, node, addr, ours.encode())
	if err != nil {
		return theirs, err
	}
	if err := json.Unmarshal(reply, &theirs); err != nil {
		return theirs, fmt.Errorf("its greeting cannot be read: %w", err)
	}
	h.learnFrom(theirs)
	return theirs, nil
}

func (h *Host) serveGreeting(ctx context.Context, request []byte) ([]byte, error) {
	var theirs greeting
	if err := json.Unmarshal(request, &theirs); err != nil {
		return nil, err
	}
	h.learnFrom(theirs)
	if theirs.Applies && h.identity.Load().Cluster != uuid.Nil {
		return h.answerJoiner(ctx, JoinRequest{ID: theirs.Node, Addr: theirs.Addr, Folder: theirs.Folder, supports: theirs.Supports}).encode(), nil
	}
	return h.greeting().encode(), nil
}

// learnFrom takes from a fellow member a newer list, and where it and its live peers are now.
func (h *Host) learnFrom(peer greeting) {
	switch own := h.identity.Load().Cluster; {
	case peer.Cluster == uuid.Nil || peer.Node == h.cfg.ID || own == peer.Cluster && h.mesh.IsDuplicate(peer.Node, peer.Process):
		return
	case own == uuid.Nil:
		if peer.Members.Version > 0 && peer.Members.Addrs[h.cfg.ID] == h.cfg.Advertise {
			h.invitation.Store(&peer)
		}
		return
	case own != peer.Cluster:
		if h.hasFoundedAgain(peer) {
			h.failWith(fmt.Errorf("broker %d at %s counts this broker as a member of another cluster; to return to it, empty the data folder %s and join that address",
				peer.Node, peer.Addr, h.cfg.Dir))
		}
		return
	}
	if err := h.SetMembers(peer.Members); err != nil && h.ctx.Err() == nil {
		h.cfg.Logger.Warn("took a newer list of brokers from a peer", "peer", peer.Node, "cause", err)
	}
	d := &h.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, node := range append(peer.Alive, peer.Node) {
		addr := peer.Members.Addrs[node]
		if h.identity.Load().Members.has(node) && isReachable(addr) && !h.Alive(node) && h.ctx.Err() == nil {
			d.heard[node] = addr
			h.connect()
		}
	}
}

// hasFoundedAgain recognises founders that were joined by others, and then all lost
// their folders. With nobody else to ask, they have founded a second cluster.
func (h *Host) hasFoundedAgain(peer greeting) bool {
	own := h.identity.Load().Members
	return !own.has(peer.Node) && slices.Equal(own.ids(), slices.Sorted(maps.Keys(peer.Founders))) &&
		peer.Members.Addrs[h.cfg.ID] == h.cfg.Advertise
}

// isReachable is false for an address that names every interface, and so no host.
func isReachable(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	return addr != "" && (err != nil || host != "" && !net.ParseIP(host).IsUnspecified())
}

// awaitPeer greets a member, and waits a while for it to be up. One of the two may
// lack the list that names the other, or have moved.
func (h *Host) awaitPeer(node int32) {
	ctx, cancel := context.WithTimeout(h.ctx, greetingPause)
	defer cancel()
	ours := h.greeting()
	h.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(h.ctx, controlTimeout)
		defer cancel()
		_, _ = h.greet(ctx, node, ours.Members.Addrs[node], ours) // the mesh logs why it is down
	})
	if h.mesh.AwaitAlive(ctx, node) != nil && h.identity.Load().Members.has(node) {
		<-ctx.Done()
	}
}

// greetContact greets the address in Join while any member is down. After all brokers
// have moved, it is the only one that this broker knows.
func (h *Host) greetContact() {
	for h.cfg.Join != "" {
		if ours := h.greeting(); len(ours.Alive)+1 < len(ours.Members.Addrs) {
			ctx, cancel := context.WithTimeout(h.ctx, controlTimeout)
			_, _ = h.greet(ctx, mesh.AnyNode, h.cfg.Join, ours) // the contact may have left long ago
			cancel()
		}
		if !notify.Sleep(h.ctx, greetingPause, nil) {
			return
		}
	}
}
