package controller

import (
	"cmp"
	"slices"
)

// repair starts the moves that do not depend on balance. It gives up a move to a lost broker, moves
// replicas off draining brokers, restores the replication factor, and spreads replicas over racks.
func (b *balancer) repair(t *topicLoad, index int32, p Partition) {
	target := p.TargetReplicas()
	if !p.Requested && slices.ContainsFunc(p.Adding(), b.lost) {
		target = p.Replicas
	}
	size := max(len(target), min(p.RestoreCount, b.staying))
	if t.internal && !p.Pinned {
		size = min(max(size, DefaultReplicas), b.staying)
	}
	switch {
	case size != len(target) || slices.ContainsFunc(target, b.draft.draining):
		target = b.replaceDraining(t, target, size)
	case len(b.racks) > 0 && b.movable(p):
		target = b.spreadOverRacks(t, target)
	}
	if target != nil && !slices.Equal(target, p.TargetReplicas()) && majority(p.Replicas, b.alive) && majority(target, b.alive) {
		b.move(t, index, target)
	}
}

// replaceDraining returns a list of size replicas: the given ones, with other brokers in place of
// those that are draining and at the end. It is nil if too few brokers are up.
func (b *balancer) replaceDraining(t *topicLoad, replicas []int32, size int) []int32 {
	kept := slices.DeleteFunc(slices.Clone(replicas), b.draft.draining)
	for at := 0; len(kept) < size; at++ {
		if at < len(replicas) && !b.draft.draining(replicas[at]) {
			continue
		}
		receiver, ok := b.bestReceiver(t, kept, noBroker)
		if !ok {
			return nil
		}
		kept = slices.Insert(kept, at, receiver)
	}
	return kept
}

// spreadOverRacks returns the replicas with one of them moved to a rack that has fewer of them, if
// there is such a rack.
func (b *balancer) spreadOverRacks(t *topicLoad, replicas []int32) []int32 {
	for _, from := range slices.Backward(replicas) {
		if b.racks.shared(from, replicas, from) == 0 {
			continue
		}
		if to, ok := b.bestReceiver(t, replicas, from); ok && b.racks.gain(replicas, from, to) > 0 {
			return replaced(replicas, from, to)
		}
	}
	return replicas
}

// bestReceiver picks a broker to add to the replicas, first by rack and then by load. leaving is
// the replica that it replaces, or noBroker.
func (b *balancer) bestReceiver(t *topicLoad, replicas []int32, leaving int32) (int32, bool) {
	eligible := slices.DeleteFunc(without(b.eligible, replicas), func(id int32) bool { return !b.fits(t, id) })
	if len(eligible) == 0 {
		return noBroker, false
	}
	return slices.MinFunc(eligible, func(x, y int32) int {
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
