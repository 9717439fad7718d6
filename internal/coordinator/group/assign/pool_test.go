package assign

import (
	"testing"

	"pgregory.net/rapid"
)

func TestPoolGivesEveryMemberAllOfItsTopics(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, members := scene(t)
		for p, count := range run(t, Pool, topics, members) {
			if want := len(loads(members, int(p.Topic[0]))); count != want {
				t.Fatalf("%v has %d of its topic's %d subscribers", p, count, want)
			}
		}
	})
}

func TestPoolIsBounded(t *testing.T) {
	topics, members := []Topic{{ID: [16]byte{0}, Partitions: 997}, {ID: [16]byte{1}, Partitions: 3}}, make([]Member, 300)
	for i := range members {
		members[i].Topics = []int{0, 1}
	}
	covered, total := map[Partition]bool{}, 0
	for _, set := range Pool(topics, members) {
		for _, p := range set {
			covered[p] = true
			total++
		}
	}
	if len(covered) != 1000 || total > maxPooled+len(members) || total < maxPooled*9/10 {
		t.Errorf("%d of 1000 partitions were given out, %d times in all", len(covered), total)
	}
}
