package replication

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/internal/mesh"
)

// A leader serves while a majority grants it a lease. docs/internals/replication.md has the argument.
//
//   - A follower grants a lease when it accepts an append. The grant lasts while the mesh's epoch for
//     their connection stays the same. So pings renew a lease, but never begin one.
//   - Its vote in a later term counts only once it has told that leader, or the leader is down.
//   - After a restart it has forgotten its grant, so its vote first waits out any silent peer.

// releaseService revokes a grant. Its request is an envelope with the term that the follower has entered.
const releaseService = "replication.release"

// leaseGrant names the last leader from which a replica has had an append.
type leaseGrant struct {
	leader int32
	term   uint64
}

// hasLease reports whether no leader of a later term can have been elected.
func (t *leaderTerm) hasLease() bool {
	h := t.r.host
	return t.supersededBy.Load() == 0 && t.r.hasQuorum(func(node int32) bool {
		f := t.follower(node)
		return node == h.cfg.ID || f != nil && h.mesh.Leased(node, f.leaseEpoch.Load())
	})
}

// lacksLease reports whether a connected follower's grant has lapsed, so that an append would renew it.
func (t *leaderTerm) lacksLease(f *follower) bool {
	epoch := t.r.host.mesh.Epoch(f.node)
	return epoch != 0 && epoch != f.leaseEpoch.Load()
}

// grantLease must precede the acknowledgement of an append.
func (g *Group) grantLease(leader int32, term uint64) {
	for last := g.leaseGrant.Load(); last == nil || last.term < term; last = g.leaseGrant.Load() {
		g.leaseGrant.CompareAndSwap(last, &leaseGrant{leader, term})
	}
}

// awaitRelease returns nil once this replica's vote in a term, which it has entered, can break no lease.
// informed is a broker known to be in that term already, which need not be told.
func (r *replica) awaitRelease(term uint64, informed int32) error {
	h := r.host
	ctx, cancel := context.WithTimeout(r.ctx, h.peers.controlTimeout())
	defer cancel()
	if !r.election.hasFollowed.Load() && h.mesh.AwaitFormerLeases(ctx) != nil {
		return errors.New("a silent broker may hold a lease from before this one's restart")
	}
	last := r.leaseGrant.Load()
	if last == nil || last.term >= term || last.leader == informed {
		return nil
	}
	// Only a timeout blocks the vote. Any other error means that the leader is down, or that it runs
	// feature level 1 and does not expect to be told.
	_, err := h.peers.call(ctx, mesh.Control, last.leader, releaseService, pack(nil, &envelope{Group: r.cfg.ID, Term: term}))
	if err != nil && ctx.Err() != nil {
		return errors.New("the last leader is alive, and does not answer")
	}
	return nil
}

// serveRelease uses neither Raft nor the disk, since a hung disk may be why the follower has moved on.
func (h *Host) serveRelease(_ context.Context, _ int32, request []byte) ([]byte, error) {
	var env envelope
	if _, err := unpack(request, &env); err != nil {
		return nil, err
	}
	if r := h.groups.replica(env.Group); r != nil {
		if t := r.leaderTerm.Load(); t != nil && t.term < env.Term {
			t.supersededBy.Store(env.Term)
			r.requestReview()
		}
	}
	return nil, nil
}
