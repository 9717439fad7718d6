package replication

import (
	"context"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

// transferLeadership passes leadership to the first of the targets that is in sync and can lead. Proposals
// in flight commit first, so none ends with ErrUnknown.
func (r *replica) transferLeadership(ctx context.Context, targets []int32) {
	t := r.leaderTerm.Load()
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.host.peers.transferTimeout())
	defer cancel()
	env := pack(nil, &envelope{Group: r.cfg.ID, Term: t.term})
	for _, target := range targets {
		f := t.follower(target)
		if f == nil || !r.configuration().isVoter(target) || !t.isInSync(target) {
			continue
		}
		if s, err := r.host.peers.ask(ctx, target, mesh.Control, callStatus, env); err == nil && s.CanLead {
			t.transferTo(ctx, f, env)
			return
		}
	}
}

func (t *leaderTerm) transferTo(ctx context.Context, target *follower, env []byte) {
	r := t.r
	if !t.transferring.CompareAndSwap(false, true) {
		notify.Sleep(ctx, r.host.peers.transferTimeout(), t.ctx.Done())
		return
	}
	defer r.requestReview()
	defer t.transferring.Store(false)
	defer t.endSession()
	if l := t.session.Load(); l != nil {
		l.drain(ctx)
	}
	inTerm, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	if !t.replicated.Await(inTerm, func() bool { return target.match.Load() >= r.store.end().index }) {
		return
	}
	t.endSession()
	if s, err := r.host.peers.ask(ctx, target.node, mesh.Control, callTimeoutNow, env); err != nil || !s.OK {
		return
	}
	// Wait until the target serves. A broker that is stopping must stay up to vote for it, and to commit
	// its first entry.
	r.host.claims.anyChanged.Await(ctx, func() bool {
		leader, _ := r.host.Leader(r.cfg.ID)
		return leader.Term > t.term || !r.host.Alive(target.node)
	})
}

func (r *replica) serveTimeoutNow(env envelope) peerStatus {
	ok := env.Term == r.hardState.term() && r.canLead() && r.configuration().isVoter(r.host.cfg.ID)
	if ok {
		r.campaign(env.Term, false, false)
	}
	return peerStatus{Presence: replicaRunning, OK: ok}
}
