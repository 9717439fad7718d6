package delayq

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCrowdedSlotsSinkInSmallPiles(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := wheel{now: someTime}
		crowd, span := someTime+random.Int64N(1<<32), int64(1)<<(5*seed)
		var model []ticket
		var offset int64
		add := func(n int) {
			for range n {
				offset++
				model = append(model, ticket{max(crowd, w.now+1) + random.Int64N(span), offset})
				w.add(model[len(model)-1])
			}
			slices.SortFunc(model, ticket.compare)
		}
		add(3 * splitAt)
		for round := 0; len(model) > 0; round++ {
			var listed, last int64
			for p := range w.piles {
				if p.earliest <= last || p.count > splitAt && p.earliest != p.latest {
					t.Fatalf("seed %d: after %d comes a pile of %d from %d to %d", seed, last, p.count, p.earliest, p.latest)
				}
				listed, last = listed+p.count, p.latest
			}
			if w.next() != model[0].due || w.count != int64(len(model)) || listed != w.count {
				t.Fatalf("seed %d: %d counted and %d listed from %d, want %d from %d", seed, w.count, listed, w.next(), len(model), model[0].due)
			}
			to := w.now + 1 + random.Int64N(max((crowd-w.now)*9/8, span/8)+1)
			var got []ticket
			w.advance(to, func(t ticket) { got = append(got, t) })
			n, _ := slices.BinarySearchFunc(model, ticket{due: to + 1}, ticket.compare)
			if slices.SortFunc(got, ticket.compare); !slices.Equal(got, model[:n]) {
				t.Fatalf("seed %d: %d tickets expired by %d, want %d", seed, len(got), to, n)
			}
			if model = model[n:]; n > 0 && round%2 == 0 && offset < 3*splitAt+300 {
				add(100)
			}
		}
	}
}
