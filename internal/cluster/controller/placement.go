package controller

import (
	"slices"
)

// roleCounts counts how many of some set of partitions each broker leads and follows.
type roleCounts struct {
	leads   map[int32]int
	follows map[int32]int
	// successors counts partitions by first and second replica: the second takes
	// over when the first dies.
	successors map[[2]int32]int
	racks      racks // place spreads each partition's replicas over these
}

func newRoleCounts() roleCounts {
	return roleCounts{leads: map[int32]int{}, follows: map[int32]int{}, successors: map[[2]int32]int{}}
}

// count adds n partitions with these replicas. A negative n removes them.
func (s roleCounts) count(replicas []int32, n int) {
	s.leads[replicas[0]] += n
	for _, id := range replicas[1:] {
		s.follows[id] += n
	}
	if len(replicas) > 1 {
		s.successors[[2]int32{replicas[0], replicas[1]}] += n
	}
}

func (s roleCounts) countAll(partitions []Partition, n int) {
	for _, p := range partitions {
		s.count(p.TargetReplicas(), n)
	}
}

func (s roleCounts) replicas(id int32) int { return s.leads[id] + s.follows[id] }

// place chooses replicas among brokers for n more partitions of a topic that already has the
// existing ones. It prefers the racks in which a partition has the fewest replicas. Within those it
// balances the topic first, since its partitions have similar traffic, and breaks ties by the
// cluster's totals.
func (s roleCounts) place(brokers []int32, existing []Partition, n, replicas int) [][]int32 {
	own := newRoleCounts()
	own.countAll(existing, 1)
	assignment := make([][]int32, n)
	for p := range assignment {
		assignment[p] = s.placeOne(own, brokers, replicas)
		own.count(assignment[p], 1)
		s.count(assignment[p], 1)
	}
	for _, placed := range assignment {
		s.count(placed, -1)
	}
	return assignment
}

func (s roleCounts) placeOne(own roleCounts, brokers []int32, replicas int) []int32 {
	chosen := make([]int32, 0, replicas)
	at := 0 // the leader's position in brokers; ties go to the next broker after it
	choose := func(cost func(id int32) [3]int) {
		best, least := -1, [4]int{}
		for i := range brokers {
			i = (at + i) % len(brokers)
			if slices.Contains(chosen, brokers[i]) {
				continue
			}
			load := cost(brokers[i])
			if c := [4]int{s.racks.shared(brokers[i], chosen, noBroker), load[0], load[1], load[2]}; best < 0 || slices.Compare(c[:], least[:]) < 0 {
				best, least = i, c
			}
		}
		if len(chosen) == 0 {
			at = best
		}
		chosen = append(chosen, brokers[best])
	}
	choose(func(id int32) [3]int { return [3]int{own.leads[id], s.leads[id], s.follows[id]} })
	if replicas > 1 {
		choose(func(id int32) [3]int {
			return [3]int{s.successors[[2]int32{chosen[0], id}], own.follows[id], s.follows[id]}
		})
	}
	for len(chosen) < replicas {
		choose(func(id int32) [3]int { return [3]int{s.follows[id], own.replicas(id), s.leads[id]} })
	}
	return chosen
}
