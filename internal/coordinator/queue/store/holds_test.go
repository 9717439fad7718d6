package store_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
)

func seek(group string, incarnation int64, topic, index int, start int64) store.Command {
	p := store.Partition{Topic: [16]byte{byte(topic), byte(topic >> 8)}, Index: int32(index), Raft: uint64(10*topic + index)}
	return store.Command{Group: []byte(group), Incarnation: incarnation, Seek: []store.Seek{{Partition: p, Start: start}}}
}

func TestHoldsFollowTheStates(t *testing.T) {
	t.Parallel()
	s := new(store.Store)
	for i, step := range []struct {
		command store.Command
		want    string
	}{
		{seek("a", 1, 1, 0, 5), "[a:map[0:{5 5}]]"},
		{seek("a", 1, 2, 0, 6), "[a:map[0:{5 5}]]"},
		{seek("a", 1, 1, 1, 7), "[a:map[0:{5 5} 1:{7 7}]]"},
		{seek("b", 1, 1, 0, 8), "[a:map[0:{5 5} 1:{7 7}] b:map[0:{8 8}]]"},
		{store.Command{Group: []byte("a"), Incarnation: 1, Forget: []uint64{10}}, "[a:map[1:{7 7}] b:map[0:{8 8}]]"},
		{seek("a", 2, 2, 0, 9), "[b:map[0:{8 8}]]"},
		{store.Command{Group: []byte("b"), Incarnation: 1, Drop: true}, "[]"},
	} {
		if _, err := s.Apply(uint64(i+1), step.command); err != nil {
			t.Fatal(err)
		}
		for _, when := range []string{"applied", "restored"} {
			var got []string
			for _, h := range s.Holds([16]byte{1}) {
				got = append(got, fmt.Sprintf("%s:%v", h.Group, h.Partitions))
			}
			if slices.Sort(got); fmt.Sprint(got) != step.want {
				t.Fatalf("step %d, %s: got %v, want %s", i, when, got, step.want)
			}
			if err := s.Restore(s.Freeze()()); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// BenchmarkHolds is a shard's work in one sweep over 3,000 topics whose retention waits.
func BenchmarkHolds(b *testing.B) {
	const topics, partitions = 3000, 3
	s := new(store.Store)
	for i := range topics * partitions {
		if _, err := s.Apply(uint64(i+1), seek(fmt.Sprint(i/partitions), 1, i/partitions, i%partitions, 0)); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		for topic := range topics {
			s.Holds([16]byte{byte(topic), byte(topic >> 8)})
		}
	}
}
