package replication

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/mesh"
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

// supersedes reports whether m is the later list. After a recovery the lost brokers may have the higher
// version. So a list that removes a member wins whatever its version, and one that undoes a removal loses.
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

// membership keeps this broker's identity and its list of the cluster's brokers. It bootstraps
// or joins a cluster, finds brokers that have moved, and tells the mesh whom to connect to.
type membership struct {
	*hostEnv
	mesh  *mesh.Mesh
	votes *voteStore
	space *diskSpace
	// follow runs on a goroutine of its own for each peer, until stopFollowing is true.
	follow func(node int32)

	identity   atomic.Pointer[identity] // replaced under mu
	admit      atomic.Pointer[func(context.Context, JoinRequest) error]
	invitation atomic.Pointer[greeting] // from a member that lists this broker, while its folder is empty

	mu        iolock.Mutex     // held while the identity or the peers change
	heard     map[int32]string // the addresses that members have last reported
	following map[int32]bool   // the peers for which follow runs
	connected bool             // the mesh has joined the cluster
	unstored  bool             // the last write of the identity failed
}

// stored returns the brokers as the identity lists them. It takes no lock.
func (m *membership) stored() Members { return m.identity.Load().Members }

// start connects to the members, once the broker is in a cluster.
func (m *membership) start() {
	m.mesh.Join(mesh.ClusterID(m.identity.Load().Cluster))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.connected = true
	m.connect()
}

// awaitStop waits for a change that is under way. The host's context must have ended, so that
// no other begins. It reports whether start was called.
func (m *membership) awaitStop() (started bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.connected
}

func (m *membership) list() Members {
	m.mu.Lock()
	defer m.mu.Unlock()
	list := m.stored()
	return Members{Version: list.Version, Addrs: m.addresses(list), Removed: slices.Clone(list.Removed), Lost: slices.Clone(list.Lost)}
}

// addresses needs m.mu.
func (m *membership) addresses(list Members) map[int32]string {
	addrs := map[int32]string{}
	for node, stored := range list.Addrs {
		addrs[node] = cmp.Or(m.cfg.Peers[node], m.heard[node], stored)
	}
	if list.has(m.cfg.ID) && isReachable(m.cfg.Advertise) {
		addrs[m.cfg.ID] = m.cfg.Advertise
	}
	return addrs
}

func (m *membership) set(list Members) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return errHostClosed
	}
	id := *m.identity.Load()
	if old := id.Members; list.supersedes(old) {
		id.Members = Members{Version: max(list.Version, old.Version), Addrs: map[int32]string{}, Removed: union(old.Removed, list.Removed), Lost: union(old.Lost, list.Lost)}
		for node, addr := range list.Addrs {
			if !slices.Contains(list.Removed, node) {
				id.Members.Addrs[node] = cmp.Or(addr, old.Addrs[node])
			}
		}
		maps.DeleteFunc(m.heard, func(node int32, _ string) bool { return id.Members.Addrs[node] != old.Addrs[node] })
		m.unstored = true
	}
	if !m.unstored {
		return nil
	}
	err := m.storeIdentity(&id)
	m.unstored = err != nil
	m.identity.Store(&id)
	m.connect()
	if removal := id.checkNotRemoved(); removal != nil {
		m.failWith(removal)
	}
	if err != nil {
		return fmt.Errorf("cannot store the list of brokers: %w", err)
	}
	return nil
}

// connect makes the members the mesh's peers. It needs m.mu.
func (m *membership) connect() {
	id := m.identity.Load()
	if !m.connected {
		return
	}
	peers := m.addresses(id.Members)
	if id.checkNotRemoved() != nil {
		clear(peers)
	}
	m.mesh.SetPeers(peers)
	for node := range peers {
		if node != m.cfg.ID && !m.following[node] {
			m.following[node] = true
			m.tasks.Go(func() { m.follow(node) })
		}
	}
}

// stopFollowing reports whether a broker has left the cluster. If so it calls forget, before
// follow can run for that id again.
func (m *membership) stopFollowing(node int32, forget func(node int32)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stored().has(node) {
		return false
	}
	delete(m.following, node)
	forget(node)
	return true
}

// Addr returns the Raft address at which other brokers reach this one, if any.
func (h *Host) Addr() string { return h.cfg.Advertise }

// Members returns the brokers, with the addresses that this one uses for them.
func (h *Host) Members() Members { return h.members.list() }

// SetMembers connects to the brokers in the list, disconnects all others, and stores the list, unless the
// current one is as new. An empty address keeps the known one. After an error the list is in force all the
// same, and the next call stores it.
//
// Lists also spread through greetings, since a broker may need the new list to reach the controller. A
// broker must have left every group before it is removed, unless it is lost.
func (h *Host) SetMembers(list Members) error { return h.members.set(list) }

// ClusterID returns the random id that the cluster got when it was founded.
func (h *Host) ClusterID() string {
	return base64.RawURLEncoding.EncodeToString(h.members.identity.Load().Cluster[:])
}

// Folder returns the data folder's id. A folder that is emptied, or that loses
// its votes, gets a new one.
func (h *Host) Folder() string { return h.members.identity.Load().Folder }

// Founders returns the Folder that each broker had at the founding.
func (h *Host) Founders() map[int32]string { return maps.Clone(h.members.identity.Load().Founders) }

// Alive reports whether a broker is this one, or one that answers.
func (h *Host) Alive(node int32) bool { return h.mesh.Alive(node) }
