package replication

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

// Leadership describes the replica that serves a group.
type Leadership struct {
	Node int32
	Term uint64
	// InSync lists the voters that are keeping up. It must not be changed.
	InSync []int32
	// CompletedEpoch is the epoch of the last Placement that the group has reached.
	CompletedEpoch uint64
}

// Leader returns who serves a group, whether or not this broker holds it. It
// is false while no live broker does.
func (h *Host) Leader(group GroupID) (Leadership, bool) {
	c := &h.claims
	c.mu.RLock()
	defer c.mu.RUnlock()
	var best Leadership
	for _, table := range c.tables {
		if l := table[group]; l.Term > best.Term {
			best = l
		}
	}
	return best, best.Term > 0
}

// AwaitLeader waits until a group has a leader that accept returns true for, or any leader
// if accept is nil. It wakes whenever Leader's answer may have changed, so a caller that
// wants the successor of a failed leader accepts a later term. The error is ctx's cause,
// or says that the host is closed.
func (h *Host) AwaitLeader(ctx context.Context, group GroupID, accept func(Leadership) bool) (Leadership, error) {
	for {
		changed := h.claims.anyChanged.Next()
		if leader, ok := h.Leader(group); ok && (accept == nil || accept(leader)) {
			return leader, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Leadership{}, context.Cause(ctx)
		case <-h.ctx.Done():
			return Leadership{}, errHostClosed
		}
	}
}

// A peer that is at most recentClaims changes behind is sent only those.
const recentClaims = 256

// claims holds what each live broker says it leads. A peer's claims last as
// long as the link to it, so they do for all groups what heartbeats do for one.
type claims struct {
	self       int32
	changed    *notify.Broadcast // fires when this broker's own claims change
	anyChanged *notify.Broadcast // fires when any broker's claims change

	mu      sync.RWMutex
	tables  map[int32]map[GroupID]Leadership
	full    map[int32]bool // brokers whose disk is full
	version uint64         // of our own table and disk
	// recent holds the group that each of the last versions changed, by version modulo
	// its length. It reaches back to version recentSince.
	recent      [recentClaims]GroupID
	recentSince uint64

	anyFull atomic.Bool
	won     atomic.Uint64 // terms in which this broker has made a claim
}

func newClaims(self int32) claims {
	version := newToken()>>1 + 1 // unlike any before a restart, and never 0
	return claims{
		self:        self,
		changed:     new(notify.Broadcast),
		anyChanged:  new(notify.Broadcast),
		full:        map[int32]bool{},
		tables:      map[int32]map[GroupID]Leadership{self: {}},
		version:     version,
		recentSince: version,
	}
}

// publish sets this broker's claim on a group, or withdraws it if l.Term is 0.
func (c *claims) publish(group GroupID, l Leadership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.Node = c.self; l.Term == 0 {
		delete(c.tables[c.self], group)
	} else {
		if c.tables[c.self][group].Term != l.Term {
			c.won.Add(1)
		}
		c.tables[c.self][group] = l
	}
	c.version++
	c.recent[c.version%recentClaims] = group
	c.recentSince = max(c.recentSince+recentClaims, c.version) - recentClaims
	c.changed.Fire()
	c.anyChanged.Fire()
}

func (c *claims) publishFull(full bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setFull(c.self, full)
	c.version++
	c.recentSince = c.version
	c.changed.Fire()
}

// setFull needs mu.
func (c *claims) setFull(node int32, full bool) {
	if delete(c.full, node); full {
		c.full[node] = true
	}
	c.anyFull.Store(len(c.full) > 0)
}

func (c *claims) isFull(node int32) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.full[node]
}

// tableHeader precedes a broker's claims on the wire.
type tableHeader struct {
	Version uint64
	Full    bool
}

// claimHeader precedes a claim's in-sync list on the wire.
type claimHeader struct {
	Group          GroupID
	Term           uint64
	CompletedEpoch uint64
	InSync         uint32
}

// From feature level 2, a request for claims ends with changesOnly, and its answer
// then begins with one of these. Among changes, a claim of term 0 is a withdrawal.
const (
	wholeTable byte = iota
	changesOnly
)

// serve waits until our table differs from the version that the caller has,
// and returns the new version with the table or its changes.
func (c *claims) serve(ctx context.Context, request []byte) ([]byte, error) {
	var seen uint64
	rest, err := unpack(request, &seen)
	if err != nil {
		return nil, err
	}
	for {
		changed := c.changed.Next()
		if table := c.encodeAfter(seen, len(rest) > 0); table != nil {
			return table, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *claims) encodeAfter(seen uint64, takesChanges bool) (data []byte) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.version == seen {
		return nil
	}
	table := c.tables[c.self]
	if takesChanges && c.recentSince <= seen && seen < c.version {
		data, table = []byte{changesOnly}, map[GroupID]Leadership{}
		for version := seen + 1; version <= c.version; version++ {
			group := c.recent[version%recentClaims]
			table[group] = c.tables[c.self][group]
		}
	} else if takesChanges {
		data = []byte{wholeTable}
	}
	data = pack(data, &tableHeader{Version: c.version, Full: c.full[c.self]})
	for group, l := range table {
		data = pack(pack(data, &claimHeader{Group: group, Term: l.Term, CompletedEpoch: l.CompletedEpoch, InSync: uint32(len(l.InSync))}), l.InSync)
	}
	return data
}

func decodeClaims(node int32, data []byte) (head tableHeader, table map[GroupID]Leadership, err error) {
	table = map[GroupID]Leadership{}
	for data, err = unpack(data, &head); err == nil && len(data) > 0; {
		var header claimHeader
		var inSync []int32
		if data, err = unpack(data, &header); err == nil {
			inSync, data, err = unpackSlice[int32](data, header.InSync)
		}
		table[header.Group] = Leadership{Node: node, Term: header.Term, InSync: inSync, CompletedEpoch: header.CompletedEpoch}
	}
	return head, table, err
}

// claimsUpdate is a peer's answer. Its zero value empties the peer's table.
type claimsUpdate struct {
	tableHeader
	claims      map[GroupID]Leadership
	changesOnly bool
}

func decodeClaimsUpdate(node int32, data []byte, takesChanges bool) (u claimsUpdate, err error) {
	if takesChanges && len(data) > 0 {
		u.changesOnly, data = data[0] == changesOnly, data[1:]
	}
	if u.tableHeader, u.claims, err = decodeClaims(node, data); err != nil {
		return claimsUpdate{}, err
	}
	return u, nil
}

func (c *claims) update(node int32, u claimsUpdate) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.anyChanged.Fire()
	c.setFull(node, u.Full)
	if !u.changesOnly {
		c.tables[node] = u.claims
		return
	}
	for group, l := range u.claims {
		if l.Term == 0 {
			delete(c.tables[node], group)
		} else if table := c.tables[node]; table != nil {
			table[group] = l
		}
	}
}

func (h *Host) askClaims(node int32, seen uint64) (claimsUpdate, error) {
	request, takesChanges := pack(nil, seen), h.FeatureLevel() >= formats.Level2
	if takesChanges {
		request = append(request, changesOnly)
	}
	reply, err := h.mesh.Call(h.ctx, node, mesh.Control, callClaims, request)
	if err != nil {
		return claimsUpdate{}, err
	}
	return decodeClaimsUpdate(node, reply, takesChanges)
}

// followClaims keeps a peer's table current, and empty while it is down. It
// ends when the peer is removed.
func (h *Host) followClaims(node int32) {
	var seen uint64
	h.awaitPeer(node)
	for h.ctx.Err() == nil {
		u, err := h.askClaims(node, seen)
		seen = u.Version
		h.claims.update(node, u)
		if u.changesOnly {
			for group := range u.claims {
				h.reviewGroup(group)
			}
		} else {
			h.reviewAll()
		}
		// The pause grows with the answer: a mass election must not cost a table for each group.
		time.Sleep(time.Millisecond + time.Duration(len(u.claims))*50*time.Microsecond)
		if err != nil {
			if h.stopFollowing(node) {
				return
			}
			h.awaitPeer(node)
		}
	}
}
