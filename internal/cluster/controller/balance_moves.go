package controller

import (
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// advanceMoves takes each recorded move one step further, where it can.
func (b *balancer) advanceMoves() {
	b.each(func(_ *topicLoad, _ int32, p Partition) { b.countMove(p, 1) })
	// Moves that have begun go first, since those that complete make room for those that wait.
	for _, begun := range []bool{true, false} {
		b.each(func(t *topicLoad, index int32, p Partition) {
			if p.Moving() && begun == (len(p.AddingReplicas) > 0) {
				b.advanceMove(t, index, p)
			}
		})
	}
}

// advanceMove takes one move a step further.
//
// A partition's leader releases delayed records from its own replica of the staging partition, so
// every broker that can lead the partition needs such a replica. The staging partition therefore
// moves first, and keeps the brokers that it leaves as learners until the partition has left them
// too.
func (b *balancer) advanceMove(t *topicLoad, index int32, p Partition) {
	newcomers := without(p.Target, p.holders())
	if len(newcomers) > 0 && !b.viable(p) || !p.assignmentIsCurrent() && !majority(p.Target, b.alive) {
		return
	}
	if len(newcomers) > 0 && !b.hasRoom(p.Adding()) {
		b.deferred = true
		return
	}
	var next Partition
	staged, hasStaging := b.draft.staged(t.name, index)
	switch {
	case hasStaging && !staged.assignmentIsCurrent():
		next, staged = p.withAddingReplicas(), staged.withNewAssignment(staged.Removing())
	case hasStaging && !b.reached(staged):
		return
	case !p.assignmentIsCurrent():
		next, staged = p.withNewAssignment(nil), staged.withAddingReplicas()
	case !b.reached(p):
		return
	default:
		level := b.draft.FeatureLevel()
		if next, staged = p.withMoveCompleted(level), staged.withMoveCompleted(level); len(staged.TargetAssignment.Learners) > 0 {
			staged = staged.withNewAssignment(nil)
		}
	}
	b.countMove(p, -1)
	b.countMove(next, 1)
	if b.apply(placing(t.name, index, next)); hasStaging {
		b.apply(placing(delaymsg.Staging(t.name), index, staged))
	}
}

// viable reports whether p's move can make progress: p has not been leaderless for long, every
// broker that it adds is up, and so is a majority of its replicas before and after.
func (b *balancer) viable(p Partition) bool {
	return !b.longLeaderless(p) && majority(p.Replicas, b.alive) && majority(p.TargetReplicas(), b.alive) && !slices.ContainsFunc(p.Adding(), func(id int32) bool { return !b.alive(id) })
}

// countMove adds p's move to the counts of moves under way if n is 1, and removes it if n is -1.
func (b *balancer) countMove(p Partition, n int) {
	if !p.Moving() || !b.viable(p) {
		return
	}
	b.moving += n
	receivers := p.Adding()
	if len(receivers) == 0 || len(without(receivers, p.AddingReplicas)) > 0 { // nothing to copy, or the copy has not begun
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
