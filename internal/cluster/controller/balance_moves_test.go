package controller

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// A move that waits must hold no room, or those that fill it all wait for each other.
func TestMovesThatAreSentElsewhereArrive(t *testing.T) {
	for name, c := range map[string]struct {
		partitions  int
		first, then func(i int32) []int32
	}{
		"two receivers swap": {
			2 * MaxMovesPerBroker, func(i int32) []int32 { return []int32{2 + i%2} }, func(i int32) []int32 { return []int32{3 - i%2} },
		},
		"all copies gain a receiver": {
			MaxMoves, func(i int32) []int32 { return []int32{2 + i%4} }, func(i int32) []int32 { return []int32{2 + i%4, 6} },
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "", "", "", "", "", "")
			w.must(t, assigned("a", slices.Repeat([][]int32{{1}}, c.partitions)...))
			for _, target := range []func(int32) []int32{c.first, c.then} {
				for i := range c.partitions {
					w.must(t, reassign("a", i, target(int32(i))...))
				}
				w.plan()
			}
			w.rest()
			w.checkRest()
		})
	}
}

func TestMovesThatWaitForADeadReceiverHoldUpNoOthers(t *testing.T) {
	w := newWorld(t, "", "", "")
	w.must(t, assigned("a", slices.Repeat([][]int32{{1}}, MaxMovesPerBroker)...), assigned("b", []int32{1}))
	for i := range MaxMovesPerBroker {
		w.must(t, reassign("a", i, 1, 3, 2))
	}
	w.plan()
	w.down[3] = true
	w.must(t, reassign("b", 0, 2))
	w.rest()
	if p := w.image().partition("b", 0); p.Moving() {
		t.Errorf("b-0 never arrives: %+v", p)
	}
}

// The broker of a lone replica that has lost its disk is up, and its partition is not.
func TestPartitionsThatCannotElectHoldUpNoOthers(t *testing.T) {
	w := newWorld(t, "", "", "")
	w.must(t, assigned("a", slices.Repeat([][]int32{{1}}, 2*MaxMovesPerBroker)...), assigned("b", []int32{1}))
	for i, p := range w.image().topics["a"].Partitions {
		w.group(p).leaderless = true
		w.must(t, reassign("a", i, 2))
	}
	w.must(t, reassign("b", 0, 2))
	w.rest()
	w.noneLost = false
	w.rest()
	if p := w.image().partition("b", 0); p.Moving() {
		t.Errorf("b-0 never arrives: %+v", p)
	}
}

// With more moves than there is room for, a broker that dies for good can still be replaced.
func TestCrowdedMovesOutliveADeadBroker(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const partitions = MaxMoves + MaxMovesPerBroker
		w := newWorld(t, make([]string, 7)...)
		w.must(t, create("a", partitions, 3), create("__delay.a", -1, -1))
		w.rest()
		ids := slices.Sorted(maps.Keys(w.image().brokers))
		for range rapid.IntRange(1, 3).Draw(t, "plans") {
			targets := rapid.SliceOfN(rapid.Permutation(ids), 1, 4).Draw(t, "targets")
			var ops []Operation
			for i := range partitions {
				ops = append(ops, reassign("a", i, targets[i%len(targets)][:3]...))
			}
			w.must(t, ops...)
			for turn := range rapid.IntRange(1, 6).Draw(t, "rounds") {
				w.plan()
				w.replicate(func() bool { turn++; return turn%3 > 0 })
			}
		}
		dead := rapid.SampledFrom(ids).Draw(t, "dead")
		w.down[dead], w.noneLost = true, false
		w.must(t, decommission(dead))
		w.rest()
		w.checkRest()
	})
}
