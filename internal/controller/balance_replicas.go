package controller

import (
	"cmp"
	"slices"
)

// repair makes the moves that are wanted however even the cluster is.
func (b *balancer) repair(t *topicLoad, index int32, p Partition) {
	target := p.Goal()
	drained := slices.ContainsFunc(p.Replicas, b.draft.draining)
	if (!p.Pinned || drained) && slices.ContainsFunc(p.Adding(), b.lost) {
		target = p.Replicas
	}
	size := len(target)
	if t.internal && !p.Pinned {
		size = min(max(size, DefaultReplicas), b.staying)
	}
	switch {
	case size != len(target) || slices.ContainsFunc(target, b.draft.draining):
		target = b.refill(t, target, size)
	case len(b.racks) > 0 && b.free(p):
		target = b.separate(t, target)
	}
	if target != nil && !slices.Equal(target, p.Goal()) && majority(p.Replicas, b.alive) {
		b.move(t, index, target)
	}
}

// refill returns size replicas, with others in the places of those on draining
// brokers. It is nil if too few brokers are up.
func (b *balancer) refill(t *topicLoad, replicas []int32, size int) []int32 {
	kept := slices.DeleteFunc(slices.Clone(replicas), b.draft.draining)
	for at := 0; len(kept) < size; at++ {
		if at < len(replicas) && !b.draft.draining(replicas[at]) {
			continue
		}
		taker, ok := b.bestTaker(t, kept, noBroker)
		if !ok {
			return nil
		}
		kept = slices.Insert(kept, at, taker)
	}
	return kept
}

// separate returns the replicas with one of them in a less crowded rack, if there is one.
func (b *balancer) separate(t *topicLoad, replicas []int32) []int32 {
	for _, from := range slices.Backward(replicas) {
		if b.racks.shared(from, replicas, from) == 0 {
			continue
		}
		if to, ok := b.bestTaker(t, replicas, from); ok && b.racks.gain(replicas, from, to) > 0 {
			return replaced(replicas, from, to)
		}
	}
	return replicas
}

// bestTaker picks a broker to stand beside the replicas, of which one may be leaving.
func (b *balancer) bestTaker(t *topicLoad, replicas []int32, leaving int32) (int32, bool) {
	takers := slices.DeleteFunc(without(b.takers, replicas), func(id int32) bool { return !b.fits(t, id) })
	if len(takers) == 0 {
		return noBroker, false
	}
	return slices.MinFunc(takers, func(x, y int32) int {
		return cmp.Or(b.racks.shared(x, replicas, leaving)-b.racks.shared(y, replicas, leaving), b.replicaLoad(t, x).compare(b.replicaLoad(t, y)))
	}), true
}

func (b *balancer) fits(t *topicLoad, broker int32) bool {
	return b.held[broker]+t.copies <= MaxReplicasPerBroker
}

func replaced(replicas []int32, from, to int32) []int32 {
	replicas = slices.Clone(replicas)
	replicas[slices.Index(replicas, from)] = to
	return replicas
}

// burden is how many replicas or leaders a broker has: of one topic, and of all.
// The topic comes first, since its partitions share a load.
type burden struct{ own, total int }

func (x burden) compare(y burden) int { return cmp.Or(x.own-y.own, x.total-y.total) }

// exceeds reports whether handing one from x to y makes the two more even.
func (x burden) exceeds(y burden) bool {
	return burden{x.own - 1, x.total - 1}.compare(y) > 0
}

func (b *balancer) replicaLoad(t *topicLoad, broker int32) burden {
	return burden{t.replicas(broker), b.total.replicas(broker)}
}

// evenReplicas evens out each topic before the totals, which would otherwise be
// levelled by moves that a later topic's make needless.
func (b *balancer) evenReplicas() {
	for _, withinTopic := range []bool{true, false} {
		for _, t := range b.topics {
			for b.copying < MaxMoves && b.shiftReplica(t, withinTopic) {
			}
		}
		if b.deferred || b.copying >= MaxMoves {
			return
		}
	}
}

// shiftReplica makes the move that does most for a topic, and reports whether it did.
func (b *balancer) shiftReplica(t *topicLoad, withinTopic bool) bool {
	order := slices.SortedStableFunc(slices.Values(b.takers), func(x, y int32) int { return b.replicaLoad(t, x).compare(b.replicaLoad(t, y)) })
	var movable map[int32][]int32
	for _, from := range slices.Backward(order) {
		for _, to := range order {
			heavy, light := b.replicaLoad(t, from), b.replicaLoad(t, to)
			if !heavy.exceeds(light) || withinTopic && heavy.own-light.own < 2 {
				break
			}
			if movable == nil {
				movable = b.freeBy(t, func(p Partition) []int32 { return p.Replicas })
			}
			if index, ok := b.pickReplica(t, movable[from], from, to); ok {
				return b.move(t, index, replaced(b.draft.partition(t.name, index).Replicas, from, to))
			}
		}
	}
	return false
}

// freeBy lists a topic's free partitions under each of some of their brokers.
func (b *balancer) freeBy(t *topicLoad, brokers func(Partition) []int32) map[int32][]int32 {
	lists := map[int32][]int32{}
	for i, p := range b.draft.topics[t.name].Partitions {
		if b.free(p) {
			for _, id := range brokers(p) {
				lists[id] = append(lists[id], int32(i))
			}
		}
	}
	return lists
}

// pickReplica chooses a partition that can go from one broker to another. It
// prefers one that takes its leadership along if, and only if, that helps.
func (b *balancer) pickReplica(t *topicLoad, among []int32, from, to int32) (best int32, found bool) {
	if !b.fits(t, to) {
		return 0, false
	}
	wantLead := b.leadLoad(t, from).exceeds(b.leadLoad(t, to))
	for _, index := range among {
		replicas := b.draft.partition(t.name, index).Replicas
		if slices.Contains(replicas, to) || b.racks.gain(replicas, from, to) < 0 {
			continue
		}
		if best, found = index, true; (replicas[0] == from) == wantLead {
			break
		}
	}
	return best, found
}
