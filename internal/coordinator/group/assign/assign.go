// Package assign divides partitions among the members of a group. An assignor
// is deterministic, and given its own result it changes nothing.
package assign

import (
	"bytes"
	"cmp"
	"slices"
)

// Topic is a topic. One that is deleted and created again has a new ID.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
}

// Partition names a partition by its topic's id.
type Partition struct {
	Topic  [16]byte
	Number int32
}

// Compare orders partitions by topic id and then number.
func Compare(a, b Partition) int {
	return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Number, b.Number))
}

// Set is partitions in order, each once. It is never changed in place.
type Set []Partition

// NewSet sorts partitions in place, and returns them without duplicates.
func NewSet(partitions []Partition) Set {
	slices.SortFunc(partitions, Compare)
	return slices.Compact(partitions)
}

// Has reports whether p is in the set.
func (s Set) Has(p Partition) bool {
	_, found := slices.BinarySearchFunc(s, p, Compare)
	return found
}

// Run is a set's partitions in one topic.
type Run struct {
	ID      [16]byte
	Numbers []int32
}

// ByTopic returns the set as the protocol lists it.
func (s Set) ByTopic() (runs []Run) {
	for i, p := range s {
		if i == 0 || p.Topic != s[i-1].Topic {
			runs = append(runs, Run{ID: p.Topic})
		}
		last := &runs[len(runs)-1]
		last.Numbers = append(last.Numbers, p.Number)
	}
	return runs
}

// Member is what an assignor knows of a member.
type Member struct {
	Topics  []int // its subscription, as rising indexes into the topics
	Current Set   // what it was given last time, which may no longer exist
}

func (m Member) reads(topic int) bool {
	_, found := slices.BinarySearch(m.Topics, topic)
	return found
}

// Assignor returns a set for each member. Every topic has a subscriber.
type Assignor func(topics []Topic, members []Member) []Set

// Range gives each of a topic's subscribers, in order, a run of its partitions.
// Topics of equal size and equal subscribers are thus divided alike, for joins.
func Range(topics []Topic, members []Member) []Set {
	waiting := make([]int32, len(topics))
	for _, m := range members {
		for _, topic := range m.Topics {
			waiting[topic]++
		}
	}
	next := make([]int32, len(topics))
	sets := make([]Set, len(members))
	for i, m := range members {
		for _, topic := range m.Topics {
			left := topics[topic].Partitions - next[topic]
			for range (left + waiting[topic] - 1) / waiting[topic] {
				sets[i] = append(sets[i], Partition{topics[topic].ID, next[topic]})
				next[topic]++
			}
			waiting[topic]--
		}
	}
	return sorted(sets)
}

func sorted(sets []Set) []Set {
	for i, set := range sets {
		sets[i] = NewSet(set)
	}
	return sets
}

// eachKeepable visits the current partitions that exist, and that their member
// still subscribes to.
func eachKeepable(topics []Topic, members []Member, visit func(member, topic int, number int32)) {
	index := make(map[[16]byte]int, len(topics))
	for i, t := range topics {
		index[t.ID] = i
	}
	for i, m := range members {
		for _, p := range m.Current {
			if topic, exists := index[p.Topic]; exists && p.Number < topics[topic].Partitions && m.reads(topic) {
				visit(i, topic, p.Number)
			}
		}
	}
}
