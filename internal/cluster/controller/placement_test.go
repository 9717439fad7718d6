package controller

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// gap returns the greatest difference in count between any two brokers but except.
func gap(brokers int, except int32, count func(id int32) int) int {
	var counts []int
	for id := int32(1); id <= int32(brokers); id++ {
		if id != except {
			counts = append(counts, count(id))
		}
	}
	if len(counts) == 0 {
		return 0
	}
	return slices.Max(counts) - slices.Min(counts)
}

func TestPlacementIsEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.IntRange(1, 9).Draw(t, "brokers")
		replicas := rapid.IntRange(1, min(brokers, 5)).Draw(t, "replicas")
		largest := rapid.SampledFrom([]int{1, 4, 40}).Draw(t, "largest")
		s := newSim(brokers)
		for i, n := range rapid.SliceOfN(rapid.IntRange(1, largest), 1, 30).Draw(t, "topics") {
			s.must(t, create(fmt.Sprint("t", i), n, replicas))
		}

		all := newRoleCounts()
		for _, topic := range s.image().Topics() {
			own := newRoleCounts()
			own.countAll(topic.Partitions, 1)
			all.countAll(topic.Partitions, 1)
			if g := gap(brokers, 0, func(id int32) int { return own.leads[id] }); g > 1 {
				t.Fatalf("the leaders of %s differ by %d: %v", topic.Name, g, own.leads)
			}
			for _, p := range topic.Partitions {
				if distinct := slices.Compact(slices.Sorted(slices.Values(p.Replicas))); len(distinct) != len(p.Replicas) {
					t.Fatalf("replicas %v repeat a broker", p.Replicas)
				}
			}
		}
		if g := gap(brokers, 0, func(id int32) int { return all.leads[id] }); g > 1 {
			t.Fatalf("leaders differ by %d: %v", g, all.leads)
		}
		if g := gap(brokers, 0, all.replicas); g > 3 {
			t.Fatalf("replicas differ by %d: %v and %v", g, all.leads, all.follows)
		}
		for dead := int32(1); dead <= int32(brokers); dead++ {
			if g := gap(brokers, dead, func(id int32) int { return all.successors[[2]int32{dead, id}] }); g > 1 {
				t.Fatalf("the heirs of broker %d differ by %d: %v", dead, g, all.successors)
			}
		}
	})
}

func TestGrowingATopicKeepsItEven(t *testing.T) {
	s := newSim(3)
	s.must(t, create("a", 1, 3), create("b", 2, 3))
	s.must(t, grow("a", 6))
	a, _ := s.image().Topic("a")
	own := newRoleCounts()
	own.countAll(a.Partitions, 1)
	if gap(3, 0, func(id int32) int { return own.leads[id] }) != 0 {
		t.Errorf("leaders: %v", own.leads)
	}
}

func TestPlacementAvoidsBrokersThatAreDown(t *testing.T) {
	s := newSim(5)
	s.down[2], s.down[4] = true, true
	s.must(t, create("fits", 10, 3), create("overflows", 10, 4))
	for name, want := range map[string]int{"fits": 0, "overflows": 1} {
		topic, _ := s.image().Topic(name)
		for _, p := range topic.Partitions {
			if down := slices.DeleteFunc(slices.Clone(p.Replicas), s.alive); len(down) != want {
				t.Errorf("%s has replicas %v", name, p.Replicas)
			}
		}
	}
}
