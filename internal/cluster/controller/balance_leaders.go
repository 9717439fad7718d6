package controller

import "slices"

// handoff makes another of a partition's replicas its preferred leader.
type handoff struct {
	topic    *topicLoad
	index    int32
	from, to int32
}

func (b *balancer) leadLoad(t *topicLoad, broker int32) brokerLoad {
	return brokerLoad{t.leads[broker], b.total.leads[broker]}
}

// balanceLeaders changes preferred leaders by reordering replicas, which copies nothing. A broker
// with too many leaders may share no partition with one that has too few, so leadership is handed
// along a chain of brokers. Those in the middle each gain one and lose one.
func (b *balancer) balanceLeaders() {
	for _, t := range b.topics {
		load := func(id int32) brokerLoad { return b.leadLoad(t, id) }
		for b.moving < maxReorders && b.passLeader(b.handoffs(t), load) {
		}
	}
	total := func(id int32) brokerLoad { return brokerLoad{total: b.total.leads[id]} }
	for b.moving < maxReorders {
		// To balance the totals, use only the handoffs that do not unbalance their own topic.
		harmless := slices.DeleteFunc(b.handoffs(b.topics...), func(h handoff) bool { return h.topic.leads[h.from] <= h.topic.leads[h.to] })
		if !b.passLeader(harmless, total) {
			return
		}
	}
}

// handoffs lists every handoff that is possible in the topics.
func (b *balancer) handoffs(topics ...*topicLoad) (all []handoff) {
	for _, t := range topics {
		for i, p := range b.draft.topics[t.name].Partitions {
			if b.movable(p) {
				for _, to := range p.Replicas[1:] {
					all = append(all, handoff{t, int32(i), p.Replicas[0], to})
				}
			}
		}
	}
	return all
}

// passLeader searches breadth first for a chain of handoffs from a broker to one with less load. It
// carries out the first that it finds, and reports whether there was one.
func (b *balancer) passLeader(handoffs []handoff, load func(int32) brokerLoad) bool {
	onward := map[int32][]handoff{}
	for _, h := range handoffs {
		onward[h.from] = append(onward[h.from], h)
	}
	heaviestFirst := func(x, y int32) int { return load(y).compare(load(x)) }
	// A broker that was reached from a more loaded source, without a gain, offers none to a less
	// loaded one. So the searches share reachedBy.
	reachedBy := map[int32]handoff{}
	for _, source := range slices.SortedStableFunc(slices.Values(b.eligible), heaviestFirst) {
		if _, seen := reachedBy[source]; seen {
			continue
		}
		reachedBy[source] = handoff{}
		reached := []int32{source}
		for i := 0; i < len(reached); i++ {
			for _, h := range onward[reached[i]] {
				if _, seen := reachedBy[h.to]; !seen {
					reachedBy[h.to], reached = h, append(reached, h.to)
				}
			}
		}
		if end := slices.MaxFunc(reached, heaviestFirst); load(source).exceeds(load(end)) {
			for h := reachedBy[end]; h.topic != nil; h = reachedBy[h.from] {
				rest := without(b.draft.partition(h.topic.name, h.index).Replicas, []int32{h.to})
				b.move(h.topic, h.index, append([]int32{h.to}, rest...))
			}
			return true
		}
	}
	return false
}
