package replication

import (
	"errors"
	"slices"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// ReportDamage takes the error of a read from Log. If it shows damage, the replica is set aside and
// re-replicated, as soon as its peers can do without it.
func (g *Group) ReportDamage(err error) {
	if r := g.replica.Load(); r != nil {
		r.reportDamage(err)
	}
}

// reportDamage is for damage to old entries, which does not stop Raft. The replica leaves leadership to
// others but goes on voting, since the group may need its vote to repair another replica.
func (r *replica) reportDamage(err error) {
	if errors.Is(err, log.ErrDamaged) && r.damage.CompareAndSwap(nil, &err) {
		r.logger.Error("the replica is damaged, and will be re-replicated once enough others are in sync", "cause", err)
		r.requestReview()
	}
}

// askToSetAside asks the leader whether it can do without this damaged replica, and if so fails it.
func (r *replica) askToSetAside(leader int32) {
	head := pack(nil, &envelope{Group: r.cfg.ID, Index: r.incarnation})
	if s, err := r.host.peers.ask(r.ctx, leader, mesh.Control, callSetAside, head); err == nil && s.OK {
		r.fail(*r.damage.Load())
	}
}

// serveSetAside lets a damaged follower go if the other in-sync replicas could re-replicate to it. The
// leader must decide, since several followers may find damage at once.
func (r *replica) serveSetAside(from int32, run uint64) peerStatus {
	t := r.leaderTerm.Load()
	if t == nil || r.damage.Load() != nil {
		return peerStatus{Presence: replicaRunning}
	}
	t.quorumChange.Lock()
	defer t.quorumChange.Unlock()
	c, f := r.configuration(), t.follower(from)
	// Re-replication needs a commit without the follower, unless the voters are a pair.
	spared := c.Paired || c.hasQuorum(func(node int32) bool { return node != from && t.isInSync(node) })
	granted := f != nil && (!c.isVoter(from) || spared && c.Index <= r.appliedIndex.Load())
	if granted {
		f.setAside.Store(run)
	}
	return peerStatus{Presence: replicaRunning, OK: granted}
}

// stepDownIfDamaged ends the term of a damaged leader that has too few followers in sync to commit or to
// transfer leadership, as when they need the damaged entry. It does so only if the others can elect one of
// themselves. It keeps its log and its vote, so Raft still guarantees that the winner holds every
// committed entry.
func (t *leaderTerm) stepDownIfDamaged() {
	r, c := t.r, t.r.configuration()
	self := slices.Index(c.voters, r.host.cfg.ID)
	if self < 0 {
		return
	}
	p := make(preVote, len(c.voters))
	for node, s := range r.statuses(t.ctx, c.voters) {
		p[slices.Index(c.voters, node)] = s
	}
	p[self] = r.status(r.host.cfg.ID, 0)
	switch {
	case t.ctx.Err() != nil || r.hasQuorum(t.isInSync):
	case p.anotherWouldWin(self):
		r.logger.Warn("the damaged replica gives up leadership, since it cannot bring its followers into sync")
		r.raft.enterTerm(t.term + 1)
	case c.Paired && c.Index <= r.appliedIndex.Load() && p[1-self].CanLead:
		// Our partner holds every committed entry, and wins once this replica is empty.
		r.fail(*r.damage.Load())
	}
}

func (p preVote) anotherWouldWin(self int) bool {
	for i := range p {
		if i != self && p.wouldWin(i) {
			return true
		}
	}
	return false
}
