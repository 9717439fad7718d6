package replication

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/mesh"
)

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

// From feature level 2, a request for claims ends with changesOnly, and its answer begins with one of
// these. In a list of changes, a claim of term 0 is a withdrawal.
const (
	wholeTable byte = iota
	changesOnly
)

// serve is a long poll. It waits until our table differs from the caller's version, and returns the new
// version with the table or its changes.
func (c *claims) serve(ctx context.Context, request []byte) ([]byte, error) {
	var seen uint64
	rest, err := unpack(request, &seen)
	if err != nil {
		return nil, err
	}
	var table []byte
	if !c.changed.Await(ctx, func() bool { table = c.encodeAfter(seen, len(rest) > 0); return table != nil }) {
		return nil, ctx.Err()
	}
	return table, nil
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
	u.claims = map[GroupID]Leadership{}
	for data, err = unpack(data, &u.tableHeader); err == nil && len(data) > 0; {
		var header claimHeader
		var inSync []int32
		if data, err = unpack(data, &header); err == nil {
			inSync, data, err = unpackSlice[int32](data, header.InSync)
		}
		u.claims[header.Group] = Leadership{Node: node, Term: header.Term, InSync: inSync, CompletedEpoch: header.CompletedEpoch}
	}
	if err != nil {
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
	h.members.awaitPeer(node)
	for h.ctx.Err() == nil {
		u, err := h.askClaims(node, seen)
		seen = u.Version
		h.claims.update(node, u)
		if u.changesOnly {
			for group := range u.claims {
				h.supervisor.reviewGroup(group)
			}
		} else {
			h.supervisor.reviewAll()
		}
		// Pause in proportion to the answer's size, so that a mass election does not send the whole table
		// once for each group.
		time.Sleep(time.Millisecond + time.Duration(len(u.claims))*50*time.Microsecond)
		if err != nil {
			if h.members.stopFollowing(node, h.claims.forget) {
				return
			}
			h.members.awaitPeer(node)
		}
	}
}
