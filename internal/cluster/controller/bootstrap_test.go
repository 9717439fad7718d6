package controller

import (
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/base/formats"
)

func TestOnlyBrokersThatHaveAlwaysHeldAPartitionMayBootstrapIt(t *testing.T) {
	first := []int32{1, 2, 3}
	img := foundingImage("c", map[int32]string{1: "f", 2: "f", 3: "f", 4: "f"})
	for name, test := range map[string]struct {
		level formats.Level
		moves [][]int32
		want  []int32
	}{
		"one replaced":      {formats.Level2, [][]int32{{4, 3, 1}}, []int32{1, 3}},
		"and moved back":    {formats.Level2, [][]int32{{4, 3, 1}, first}, []int32{1, 3}},
		"two replaced":      {formats.Level2, [][]int32{{4, 3, 1}, {2, 3, 4}}, []int32{3}},
		"once a pair":       {formats.Level2, [][]int32{{1, 2}, first}, nil},
		"during an upgrade": {formats.Level1, [][]int32{{4, 3, 1}}, nil},
	} {
		p := Partition{Replicas: first}
		for _, p.Target = range test.moves {
			p = p.withNewAssignment(nil).withMoveCompleted(test.level)
		}
		for _, b := range img.Brokers() {
			voters := img.BootstrapVoters(b.ID, "f", p)
			if may := slices.Contains(test.want, b.ID); may != (voters != nil) || may && !slices.Equal(voters, first) {
				t.Errorf("%s: broker %d may bootstrap with %v", name, b.ID, voters)
			}
			if voters := img.BootstrapVoters(b.ID, "f", p.surviving([]int32{4}, 1)); voters != nil {
				t.Errorf("%s: after a recovery, broker %d may bootstrap with %v", name, b.ID, voters)
			}
		}
	}
}
