package assign

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// scene draws topics and members whose current partitions are arbitrary: some
// are held twice, and some do not exist.
func scene(t *rapid.T) ([]Topic, []Member) {
	members := make([]Member, rapid.IntRange(1, 8).Draw(t, "members"))
	topics := make([]Topic, rapid.IntRange(1, 4).Draw(t, "topics"))
	for topic := range topics {
		topics[topic] = Topic{ID: [16]byte{byte(topic)}, Partitions: rapid.Int32Range(1, 12).Draw(t, "partitions")}
		readers := rapid.IntRange(1, 1<<len(members)-1).Draw(t, "readers")
		for i := range members {
			if readers>>i&1 == 1 {
				members[i].Topics = append(members[i].Topics, topic)
			}
			for _, number := range rapid.SliceOfN(rapid.Int32Range(0, 13), 0, 6).Draw(t, "current") {
				members[i].Current = NewSet(append(members[i].Current, Partition{topics[topic].ID, number}))
			}
		}
	}
	return topics, members
}

// run checks what every assignor promises, and counts each partition's readers.
func run(t *rapid.T, assignor Assignor, topics []Topic, members []Member) map[Partition]int {
	readers := map[Partition]int{}
	for i, set := range assignor(topics, members) {
		members[i].Current = set
		for _, p := range set {
			if topic := int(p.Topic[0]); !members[i].reads(topic) || p.Number >= topics[topic].Partitions {
				t.Fatalf("member %d got %v", i, p)
			}
			readers[p]++
		}
	}
	for _, topic := range topics {
		for number := range topic.Partitions {
			if readers[Partition{topic.ID, number}] == 0 {
				t.Fatalf("nobody got partition %d of %v", number, topic)
			}
		}
	}
	for i, set := range assignor(topics, members) {
		if !slices.Equal(set, members[i].Current) {
			t.Fatalf("a second run changed %v to %v", members[i].Current, set)
		}
	}
	return readers
}

func expectOneOwner(t *rapid.T, readers map[Partition]int) {
	for p, count := range readers {
		if count != 1 {
			t.Fatalf("%v has %d owners", p, count)
		}
	}
}

// loads counts what each of a topic's subscribers has of it.
func loads(members []Member, topic int) (counts []int) {
	for _, m := range members {
		if m.reads(topic) {
			counts = append(counts, len(slices.DeleteFunc(slices.Clone(m.Current), func(p Partition) bool { return int(p.Topic[0]) != topic })))
		}
	}
	return counts
}

func expectLevel(t *rapid.T, counts []int, least int) {
	if low := slices.Min(counts); low < least || slices.Max(counts) > low+1 {
		t.Fatalf("uneven: %v", counts)
	}
}

func TestUniformLeavesNoUsefulMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, members := scene(t)
		expectOneOwner(t, run(t, Uniform, topics, members))
		for _, heavy := range members {
			for _, light := range members {
				if len(heavy.Current) > len(light.Current)+1 && slices.ContainsFunc(heavy.Current, func(p Partition) bool { return light.reads(int(p.Topic[0])) }) {
					t.Fatalf("%v could relieve %v", light, heavy)
				}
			}
		}
	})
}

func TestUniformMovesOnlyWhatItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, members := scene(t)
		all, total := make([]int, len(topics)), 0
		for i, topic := range topics {
			all[i], total = i, total+int(topic.Partitions)
		}
		for i := range members {
			members[i].Topics = all
		}
		run(t, Uniform, topics, members)
		lost := func(members []Member) (count int) {
			before := slices.Clone(members)
			run(t, Uniform, topics, members)
			for i, m := range before {
				count += len(slices.DeleteFunc(slices.Clone(m.Current), members[i].Current.Has))
			}
			return count
		}
		members = append(members, Member{Topics: all})
		if got, want := lost(members), total/len(members); got != want {
			t.Fatalf("a join moved %d partitions, want %d", got, want)
		}
		if got := lost(members[1:]); got != 0 {
			t.Fatalf("a departure took %d partitions from those who stayed", got)
		}
	})
}

func TestRangeIsLevelInEachTopic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, members := scene(t)
		expectOneOwner(t, run(t, Range, topics, members))
		for topic := range topics {
			expectLevel(t, loads(members, topic), 0)
		}
	})
}

func TestShareLeavesNobodyIdle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topics, members := scene(t)
		readers := run(t, Share, topics, members)
		for i, topic := range topics {
			expectLevel(t, loads(members, i), 1)
			var counts []int
			for number := range topic.Partitions {
				counts = append(counts, readers[Partition{topic.ID, number}])
			}
			expectLevel(t, counts, 1)
		}
	})
}

// BenchmarkJoin adds the last member to a group that reads 100 topics of 100 partitions.
func BenchmarkJoin(b *testing.B) {
	topics, all := make([]Topic, 100), make([]int, 100)
	for i := range topics {
		topics[i], all[i] = Topic{ID: [16]byte{byte(i)}, Partitions: 100}, i
	}
	for _, size := range []int{2, 100, 5000} {
		members := slices.Repeat([]Member{{Topics: all}}, size)
		for i, set := range Uniform(topics, members[1:]) {
			members[i].Current = set
		}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				Uniform(topics, members)
			}
		})
	}
}
