package replication

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/base/iolock"
)

// ErrRemoved means that this broker has been taken out of its cluster for good.
var ErrRemoved = errors.New("removed from the cluster")

// Members lists a cluster's brokers.
type Members struct {
	// Version grows with each change. The founders are version 0.
	Version uint64 `json:"version"`
	// Addrs holds each member's Raft address.
	Addrs map[int32]string `json:"addrs,omitempty"`
	// Removed holds the ids of former members, which are never used again.
	Removed []int32 `json:"removed,omitempty"`
	// Lost holds those of them that Fence has removed.
	Lost []int32 `json:"lost,omitempty"`
}

func (m Members) has(node int32) bool {
	_, ok := m.Addrs[node]
	return ok
}

func (m Members) ids() []int32 { return slices.Sorted(maps.Keys(m.Addrs)) }

// supersedes reports whether m is the later list. After a recovery the lost brokers may have
// the higher version, so a removal outranks that, and is never undone.
func (m Members) supersedes(old Members) bool {
	removes := func(node int32) bool { return slices.Contains(m.Removed, node) }
	if slices.ContainsFunc(old.Removed, func(node int32) bool { return m.has(node) && !removes(node) }) {
		return false
	}
	return m.Version > old.Version || slices.ContainsFunc(old.ids(), removes)
}

func union(a, b []int32) []int32 {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// directory is what a host knows of the other brokers, beyond its identity.
type directory struct {
	mu        iolock.Mutex     // held while the identity or the peers change
	heard     map[int32]string // where members have said that they are now
	following map[int32]bool   // the peers whose claims a goroutine follows
	connected bool             // the mesh has joined the cluster
	unstored  bool             // the disk refused the identity
}

// Addr returns the Raft address at which other brokers reach this one, if any.
func (h *Host) Addr() string { return h.cfg.Advertise }

// Members returns the brokers, with the addresses that this one uses for them.
func (h *Host) Members() Members {
	h.directory.mu.Lock()
	defer h.directory.mu.Unlock()
	m := h.identity.Load().Members
	return Members{Version: m.Version, Addrs: h.addresses(m), Removed: slices.Clone(m.Removed), Lost: slices.Clone(m.Lost)}
}

// addresses needs directory.mu.
func (h *Host) addresses(m Members) map[int32]string {
	addrs := map[int32]string{}
	for node, stored := range m.Addrs {
		addrs[node] = cmp.Or(h.cfg.Peers[node], h.directory.heard[node], stored)
	}
	if m.has(h.cfg.ID) && isReachable(h.cfg.Advertise) {
		addrs[h.cfg.ID] = h.cfg.Advertise
	}
	return addrs
}

// SetMembers connects to the brokers in m, cuts off all others, and stores the
// list, unless it has one as new. An empty address leaves the known one. After an
// error the list is in force all the same, and the next call stores it.
//
// Lists also spread by themselves, to brokers that cannot hear the controller for
// want of one. A broker must have left every group before it is removed, unless it is lost.
func (h *Host) SetMembers(m Members) error {
	d := &h.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.ctx.Err() != nil {
		return errHostClosed
	}
	id := *h.identity.Load()
	if old := id.Members; m.supersedes(old) {
		id.Members = Members{Version: max(m.Version, old.Version), Addrs: map[int32]string{}, Removed: union(old.Removed, m.Removed), Lost: union(old.Lost, m.Lost)}
		for node, addr := range m.Addrs {
			if !slices.Contains(m.Removed, node) {
				id.Members.Addrs[node] = cmp.Or(addr, old.Addrs[node])
			}
		}
		maps.DeleteFunc(d.heard, func(node int32, _ string) bool { return id.Members.Addrs[node] != old.Addrs[node] })
		d.unstored = true
	}
	if !d.unstored {
		return nil
	}
	err := h.storeIdentity(&id)
	d.unstored = err != nil
	h.identity.Store(&id)
	h.connect()
	if removal := id.checkNotRemoved(); removal != nil {
		h.failWith(removal)
	}
	if err != nil {
		return fmt.Errorf("cannot store the list of brokers: %w", err)
	}
	return nil
}

// connect makes the members the mesh's peers. It needs directory.mu.
func (h *Host) connect() {
	d, id := &h.directory, h.identity.Load()
	if !d.connected {
		return
	}
	peers := h.addresses(id.Members)
	if id.checkNotRemoved() != nil {
		clear(peers)
	}
	h.mesh.SetPeers(peers)
	for node := range peers {
		if node != h.cfg.ID && !d.following[node] {
			d.following[node] = true
			h.tasks.Go(func() { h.followClaims(node) })
		}
	}
}

// stopFollowing reports whether a broker is no member any more, and forgets it.
func (h *Host) stopFollowing(node int32) bool {
	h.directory.mu.Lock()
	defer h.directory.mu.Unlock()
	if h.identity.Load().Members.has(node) {
		return false
	}
	delete(h.directory.following, node)
	h.claims.mu.Lock()
	defer h.claims.mu.Unlock()
	delete(h.claims.tables, node)
	return true
}

func (h *Host) failWith(err error) {
	select {
	case h.failed <- err:
	default:
	}
}
