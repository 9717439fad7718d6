package replication

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/internal/mesh"
)

// A leader serves while a majority upholds it. docs/internals/architecture.md has the argument.
//
//   - A follower upholds a leader from when it takes an append, and for as long as the
//     epoch of their link lasts. So pings renew a lease, and never begin one.
//   - Its vote counts in a later term only once that leader has released it, or is down.
//   - A restart forgets whom it upheld, so its vote then waits out any peer that is silent.

// releaseService tells a leader, in an envelope, the term that a follower has entered.
const releaseService = "replication.release"

// allegiance names the last leader that a replica has had an append from.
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

// lacksLease reports whether an append would make a follower uphold this leader again.
func (t *leaderTerm) lacksLease(f *follower) bool {
	epoch := t.r.host.mesh.Epoch(f.node)
	return epoch != 0 && epoch != f.leaseEpoch.Load()
}

// uphold must precede the acknowledgement of an append.
func (g *Group) grantLease(leader int32, term uint64) {
	for last := g.leaseGrant.Load(); last == nil || last.term < term; last = g.leaseGrant.Load() {
		g.leaseGrant.CompareAndSwap(last, &leaseGrant{leader, term})
	}
}

// awaitRelease returns nil once this replica's vote in a term, which it has entered, breaks
// no lease. informed is a broker that is known to be in that term too.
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
	// Any other error means that the link is down, or that the leader is of level 1 and asks for no such promise.
	_, err := h.peers.call(ctx, mesh.Control, last.leader, releaseService, pack(nil, &envelope{Group: r.cfg.ID, Term: term}))
	if err != nil && ctx.Err() != nil {
		return errors.New("the last leader is alive, and does not answer")
	}
	return nil
}

// serveRelease touches neither Raft nor the disk, which may be why the follower has left.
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
