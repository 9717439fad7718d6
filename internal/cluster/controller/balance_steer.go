package controller

import (
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// steerAll takes each recorded move a step further, if it can go one.
func (b *balancer) steerAll() {
	b.each(func(_ *topicLoad, _ int32, p Partition) { b.occupy(p, 1) })
	// Those that end make room for those that wait.
	for _, begun := range []bool{true, false} {
		b.each(func(t *topicLoad, index int32, p Partition) {
			if p.Moving() && begun == (len(p.Guests) > 0) {
				b.steer(t, index, p)
			}
		})
	}
}

// steer takes one move a step further.
//
// The leader of a partition releases delayed records from its own replica of the
// staging partition. So that one moves first, and keeps the brokers that it leaves
// as learners until the partition that it feeds has left them too.
func (b *balancer) steer(t *topicLoad, index int32, p Partition) {
	newcomers := without(p.Target, p.holders())
	if len(newcomers) > 0 && !b.viable(p) || !p.aimsAtGoal() && !majority(p.Target, b.alive) {
		return
	}
	if len(newcomers) > 0 && !b.hasRoom(p.Adding()) {
		b.deferred = true
		return
	}
	var next Partition
	staged, fed := b.draft.staged(t.name, index)
	switch {
	case fed && !staged.aimsAtGoal():
		next, staged = p.hosting(), staged.aiming(staged.Removing())
	case fed && !b.reached(staged):
		return
	case !p.aimsAtGoal():
		next, staged = p.aiming(nil), staged.hosting()
	case !b.reached(p):
		return
	default:
		if next, staged = p.arrived(), staged.arrived(); len(staged.Aim.Learners) > 0 {
			staged = staged.aiming(nil)
		}
	}
	b.occupy(p, -1)
	b.occupy(next, 1)
	if b.apply(placing(t.name, index, next)); fed {
		b.apply(placing(delaymsg.Staging(t.name), index, staged))
	}
}

// viable reports whether p's move can get on, and enough brokers are up for p to work
// after it.
func (b *balancer) viable(p Partition) bool {
	return !b.stranded(p) && majority(p.Replicas, b.alive) && majority(p.Goal(), b.alive) && !slices.ContainsFunc(p.Adding(), func(id int32) bool { return !b.alive(id) })
}

// occupy counts n times the room that p's move takes.
func (b *balancer) occupy(p Partition, n int) {
	if !p.Moving() || !b.viable(p) {
		return
	}
	b.moving += n
	receivers := p.Adding()
	if len(receivers) == 0 || len(without(receivers, p.Guests)) > 0 { // nothing to copy, or it waits its turn
		return
	}
	b.copying += n
	for _, id := range receivers {
		b.incoming[id] += n
	}
}

// hasRoom reports whether one more partition may be copied to the brokers.
func (b *balancer) hasRoom(receivers []int32) bool {
	return len(receivers) == 0 ||
		b.copying < MaxMoves && !slices.ContainsFunc(receivers, func(id int32) bool { return b.incoming[id] >= MaxMovesPerBroker })
}
