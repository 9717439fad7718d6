package controller

import (
	"cmp"
	"math"
	"slices"
)

// brokerLoad is how many replicas or leaders a broker has: own of one topic, and total of all. own
// is compared first, since a topic's partitions have similar traffic.
type brokerLoad struct{ own, total int }

func (x brokerLoad) compare(y brokerLoad) int { return cmp.Or(x.own-y.own, x.total-y.total) }

// exceeds reports whether moving one replica or leader from x to y makes the two more even.
func (x brokerLoad) exceeds(y brokerLoad) bool {
	return brokerLoad{x.own - 1, x.total - 1}.compare(y) > 0
}

func (b *balancer) replicaLoad(t *topicLoad, broker int32) brokerLoad {
	return brokerLoad{t.replicas(broker), b.total.replicas(broker)}
}

// shift is a candidate move of one replica from one broker to another.
type shift struct {
	topic    *topicLoad
	index    int32
	from, to int32
}

func (b *balancer) shift(s shift) bool {
	return b.move(s.topic, s.index, replaced(b.draft.partition(s.topic.name, s.index).Replicas, s.from, s.to))
}

// fillNewBrokers gives each new broker its share of every topic. The other brokers do not swap
// replicas to balance a single topic, since that would copy far more than it is worth.
func (b *balancer) fillNewBrokers() {
	for _, to := range b.draft.membership.Newcomers {
		if !slices.Contains(b.eligible, to) {
			continue
		}
		for _, t := range b.topics {
			gives := func(t *topicLoad, from int32) bool { return t.replicas(from) >= t.replicas(to)+2 }
			for t.replicas(to) < t.size/b.staying {
				if !b.hasRoom([]int32{to}) {
					b.deferred = true
					break
				}
				if s, found := b.bestShift(to, gives, t); !found || !b.shift(s) {
					break
				}
			}
		}
	}
}

// balanceReplicas evens out the brokers' total replicas. It fills the emptiest brokers first, since
// a replica that went to any other might have to move again.
func (b *balancer) balanceReplicas() {
	byTotal := func(x, y int32) int { return b.total.replicas(x) - b.total.replicas(y) }
	open, ceiling := slices.Clone(b.eligible), math.MaxInt
	if len(b.eligible) < b.staying { // leave a share for the brokers that are down
		ceiling = b.size/b.staying - 1
	}
	for len(open) > 0 && b.copying < MaxMoves {
		to := slices.MinFunc(open, byTotal)
		total := b.total.replicas(to)
		if total > ceiling || b.total.replicas(slices.MaxFunc(b.eligible, byTotal)) < total+2 {
			return
		}
		s, found := b.bestShift(to, func(t *topicLoad, from int32) bool {
			return b.total.replicas(from) >= total+2 && t.replicas(from) > t.replicas(to)
		}, b.topics...)
		if found && b.shift(s) {
			continue
		}
		if open = without(open, []int32{to}); found {
			ceiling = min(ceiling, total+MaxMovesPerBroker)
		}
	}
}

// bestShift picks the best replica to move to a broker, among those of the topics on the brokers
// for which gives is true.
func (b *balancer) bestShift(to int32, gives func(t *topicLoad, from int32) bool, topics ...*topicLoad) (best shift, found bool) {
	var most [4]int
	for _, t := range topics {
		if !b.fits(t, to) {
			continue
		}
		for i, p := range b.draft.topics[t.name].Partitions {
			for at, from := range p.Replicas {
				if p.Holds(to) || b.racks.gain(p.Replicas, from, to) < 0 || !gives(t, from) {
					continue
				}
				// Prefer a source above the average, since one that fell below it would have to be
				// given another replica. Among equals, move a preferred leader only if that also
				// balances the leaders.
				total, leadsWell := b.total.replicas(from), (at == 0) == b.leadLoad(t, from).exceeds(b.leadLoad(t, to))
				score := [4]int{oneIf(total*b.staying > b.size), t.replicas(from) - t.replicas(to), total, oneIf(leadsWell)}
				if (!found || slices.Compare(score[:], most[:]) > 0) && b.movable(p) {
					best, most, found = shift{t, int32(i), from, to}, score, true
				}
			}
		}
	}
	return best, found
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
