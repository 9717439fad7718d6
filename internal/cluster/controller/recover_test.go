package controller

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// Brokers are lost in the middle of any moves. No survivor may drop a replica before the
// recovery has finished, and afterwards every partition grows back.
func TestAnyLossComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, make([]string, rapid.IntRange(3, 5).Draw(t, "brokers"))...)
		w.must(t, create("a", 4, 3), create("b", 3, 1))
		w.must(t, create("__delay.a", -1, -1))
		for turn := range rapid.IntRange(0, 12).Draw(t, "steps") {
			switch rapid.IntRange(0, 4).Draw(t, "kind") {
			case 0:
				w.join("")
			case 1:
				_ = w.do(decommission(rapid.Int32Range(1, 5).Draw(t, "drained")))
			default:
				w.plan()
				w.replicate(func() bool { turn++; return turn%3 > 0 })
			}
		}
		before := w.image()
		ids := rapid.Permutation(slices.Sorted(maps.Keys(before.brokers))).Draw(t, "order")
		lost := append(ids[rapid.IntRange(1, len(ids)-1).Draw(t, "survivors"):], 99) // which only they knew of
		for _, id := range lost {
			w.down[id] = true
		}
		for range rapid.IntRange(1, 2).Draw(t, "tries") {
			if err := w.commit(ForcedCommand(lost)); err != nil {
				t.Fatal(err)
			}
		}
		w.each(func(_ string, _ int32, p Partition) {
			if p.Recovering || p.Group == controllerGroup {
				w.group(p).voters = p.Replicas[:1]
			}
		})
		w.rest()
		img := w.image()
		if len(without(lost, img.Removed())) > 0 || len(img.Removed()) != len(before.Removed())+len(lost) {
			t.Fatalf("%v are removed, after the loss of %v", img.Removed(), lost)
		}
		for _, topic := range before.Topics() {
			for i, p := range topic.Partitions {
				if now := img.partition(topic.Name, int32(i)); len(without(without(p.holders(), lost), now.holders())) > 0 {
					t.Fatalf("%s-%d was %+v, and is %+v", topic.Name, i, p, now)
				}
			}
		}

		if err := w.commit(encode(command{Version: leveledVersion, Base: img.index, Changes: []change{{Kind: endRecovery}}})); err != nil {
			t.Fatal(err)
		}
		for id := range int32(3) {
			w.register(100+id, "")
		}
		w.rest()
		w.checkRest()
		for name, want := range map[string]int{"a": 3, "b": 1} {
			topic, _ := w.image().Topic(name)
			for _, p := range topic.Partitions {
				if len(p.Replicas) != want || p.Recovering || p.RestoreCount != 0 {
					t.Fatalf("a partition of %s has come to rest as %+v", name, p)
				}
			}
		}
	})
}

func TestOneRecoveryCannotFinishAnother(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, make([]string, 5)...)
		if err := w.commit(encode(command{Version: leveledVersion, Base: w.image().index, Changes: []change{{Kind: raiseLevel, Level: formats.Level2}}})); err != nil {
			t.Fatal(err)
		}
		lost := rapid.Permutation([]int32{1, 2, 3, 4, 5}).Draw(t, "order")[:3]
		for _, some := range [][]int32{lost[:2], lost[2:]} {
			for _, id := range some {
				w.down[id] = true
			}
			w.must(t, Operation{Recover: &Recover{Lost: some}})
		}
		if err := w.do(Operation{Recover: &Recover{Lost: lost[:2], Finish: true}}); err == nil || len(w.image().Recovering()) != 3 {
			t.Fatalf("finishing the first gave %v, and left %v", err, w.image().Recovering())
		}
		if w.must(t, Operation{Recover: &Recover{Lost: lost, Finish: true}}); len(w.image().Recovering()) > 0 {
			t.Fatalf("%v are left", w.image().Recovering())
		}
	})
}
