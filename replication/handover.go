package replication

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

// handOver passes leadership to the first of the heirs that is in sync and
// willing. Proposals under way commit first, so none ends as unknown.
func (r *replica) handOver(ctx context.Context, heirs []int32) {
	t := r.tenure.Load()
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.host.handoverTimeout())
	defer cancel()
	env := pack(nil, &envelope{Group: r.cfg.ID, Term: t.term})
	for _, heir := range heirs {
		f := t.follower(heir)
		if f == nil || !r.roster().votes(heir) || !t.isInSync(heir) {
			continue
		}
		if s, err := r.host.ask(ctx, heir, mesh.Control, callCanvass, env); err == nil && s.Willing {
			t.yieldTo(ctx, f, env)
			return
		}
	}
}

func (t *tenure) yieldTo(ctx context.Context, heir *follower, env []byte) {
	const poll = 2 * time.Millisecond
	r := t.r
	if !t.handingOver.CompareAndSwap(false, true) {
		notify.Sleep(ctx, r.host.handoverTimeout(), t.ctx.Done())
		return
	}
	defer r.poke()
	defer t.handingOver.Store(false)
	defer t.endLead()
	if l := t.lead.Load(); l != nil {
		l.drain(ctx)
	}
	for heir.match.Load() < r.store.end().index {
		if t.ctx.Err() != nil || !notify.Sleep(ctx, poll, nil) {
			return
		}
	}
	t.endLead()
	if s, err := r.host.ask(ctx, heir.node, mesh.Control, callTakeOver, env); err != nil || !s.OK {
		return
	}
	// A broker that is stopping must stay for the heir's vote and barrier.
	for r.host.Alive(heir.node) && notify.Sleep(ctx, poll, nil) {
		if leader, _ := r.host.Leader(r.cfg.ID); leader.Term > t.term {
			return
		}
	}
}

func (r *replica) serveTakeOver(env envelope) standing {
	ok := env.Term == r.ballot.term() && r.willing() && r.roster().votes(r.host.cfg.ID)
	if ok {
		r.campaign(env.Term, false, false)
	}
	return standing{Presence: running, OK: ok}
}
