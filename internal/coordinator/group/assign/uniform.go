package assign

import (
	"cmp"
	"slices"
)

// Uniform gives each partition one owner, and moves one only from a member that
// has at least two more than another who could take it. Among members with the
// same subscription that is the fewest moves that leave them level.
func Uniform(topics []Topic, members []Member) []Set {
	holders := make([]*holder, len(members))
	for i, m := range members {
		holders[i] = &holder{Member: m, held: map[int][]int32{}}
	}
	taken := make([][]bool, len(topics))
	for i, t := range topics {
		taken[i] = make([]bool, t.Partitions)
	}
	eachKeepable(topics, members, func(member, topic int, number int32) {
		if h := holders[member]; !taken[topic][number] {
			taken[topic][number] = true
			h.held[topic] = append(h.held[topic], number)
			h.load++
		}
	})

	ranks := ranking(slices.Clone(holders))
	slices.SortStableFunc(ranks, func(a, b *holder) int { return cmp.Compare(a.load, b.load) })
	for i, h := range ranks {
		h.rank = i
	}
	for topic := range topics {
		for number, owned := range taken[topic] {
			if !owned {
				lightest := slices.IndexFunc(ranks, func(h *holder) bool { return h.reads(topic) })
				ranks.give(ranks[lightest], topic, int32(number))
			}
		}
	}
	for moved := true; moved; {
		moved = ranks.level()
	}

	sets := make([]Set, len(members))
	for i, h := range holders {
		for topic, numbers := range h.held {
			for _, number := range numbers {
				sets[i] = append(sets[i], Partition{topics[topic].ID, number})
			}
		}
	}
	return sorted(sets)
}

type holder struct {
	Member
	held  map[int][]int32 // by topic
	load  int
	rank  int
	stuck bool // in this round of levelling it has nothing to hand on
}

// ranking is the holders by load, lightest first.
type ranking []*holder

// firstWith returns the first rank whose load is at least load.
func (r ranking) firstWith(load int) int {
	rank, _ := slices.BinarySearchFunc(r, load, func(h *holder, load int) int { return cmp.Compare(h.load, load) })
	return rank
}

func (r ranking) swap(i, j int) {
	r[i], r[j] = r[j], r[i]
	r[i].rank, r[j].rank = i, j
}

func (r ranking) give(h *holder, topic int, number int32) {
	r.swap(h.rank, r.firstWith(h.load+1)-1)
	h.held[topic] = append(h.held[topic], number)
	h.load++
}

func (r ranking) take(h *holder, topic int) (number int32) {
	r.swap(h.rank, r.firstWith(h.load))
	last := len(h.held[topic]) - 1
	number, h.held[topic] = h.held[topic][last], h.held[topic][:last]
	if last == 0 {
		delete(h.held, topic)
	}
	h.load--
	return number
}

// level moves partitions from the heaviest to the lightest, and reports whether
// any moved. Each move lowers the sum of the squared loads, so this ends.
func (r ranking) level() (moved bool) {
	for _, h := range r {
		h.stuck = false
	}
	for top := len(r) - 1; top > 0; {
		switch donor := r[top]; {
		case donor.stuck:
			top--
		case r.handOn(donor):
			moved = true
		default:
			donor.stuck = true
		}
	}
	return moved
}

// handOn moves one partition to the lightest member that can take one. It comes
// from the topic in which the two differ most, so that each topic spreads too.
func (r ranking) handOn(donor *holder) bool {
	for _, taker := range r[:r.firstWith(donor.load-1)] {
		best, widest := -1, 0
		for topic, numbers := range donor.held {
			if !taker.reads(topic) {
				continue
			}
			if gap := len(numbers) - len(taker.held[topic]); best < 0 || gap > widest || gap == widest && topic < best {
				best, widest = topic, gap
			}
		}
		if best >= 0 {
			r.give(taker, best, r.take(donor, best))
			return true
		}
	}
	return false
}
