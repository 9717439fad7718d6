package queuemsg_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// The model is a fluid server: over any stretch in which two ranks both have records, it serves them
// in proportion to their weights. Turns may differ from it by one turn of each.
func TestTurnsAgreeWithAFluidModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		weights := rapid.SliceOfN(rapid.IntRange(1, 20), 1, 4).Draw(t, "weights")
		var r queuemsg.Ranking
		for i := range weights {
			r.Topics = append(r.Topics, fmt.Sprint("t", i))
		}
		if rapid.Bool().Draw(t, "weighted") {
			r.Weights = slices.Clone(weights)
		}
		weights = append(weights, 1) // the topics that are not ranked
		turns, batch := queuemsg.NewTurns(r), rapid.IntRange(1, 5).Draw(t, "batch")
		for range 5 {
			busy := queuemsg.RankSet(rapid.IntRange(1, 1<<r.Ranks()-1).Draw(t, "busy"))
			served := make([]float64, r.Ranks()) // divided by the weight
			for range rapid.IntRange(1, 200).Draw(t, "turns") {
				rank := turns.Order()[slices.IndexFunc(turns.Order(), busy.Has)]
				turns.Served(rank, batch)
				served[rank] += float64(batch) / float64(weights[rank])
				for other := range r.Ranks() {
					slack := float64(batch)/float64(weights[rank]) + float64(batch)/float64(weights[other]) + 1e-9
					if busy.Has(other) && (r.Strict() && other < rank || !r.Strict() && math.Abs(served[rank]-served[other]) > slack) {
						t.Fatalf("%v served rank %d while rank %d waited, after %v", r, rank, other, served)
					}
				}
			}
		}
	})
}
