package recovery

import (
	"testing"

	"github.com/raftwood/raftwood/replication"
)

// Broker 1 is seen just before another survivor forces it, and broker 2 once it is its learner.
func TestAViewAcrossAForcingDoesNotStand(t *testing.T) {
	const group = 7
	before := replication.ReplicaState{LogTerm: 2, Index: 5, Voters: []int32{1, 2, 3, 4, 5}, Clean: true}
	after := replication.ReplicaState{LogTerm: 1 << 16, Index: 8, Voters: []int32{1}, Clean: true}
	torn := finding{replicaStates: replication.ReplicaStates{1: before, 2: after}}
	if v := torn.replicaStates.Assess(); !v.Stuck || v.Best != 2 {
		t.Fatalf("the verdict is %+v, where one look is known to pick the learner", v)
	}
	if torn.unchangedIn(statesByBroker{1: {group: after}, 2: {group: after}}, group) {
		t.Error("the learner would be forced beside its leader")
	}
	if !torn.unchangedIn(statesByBroker{1: {group: before}, 2: {group: after}}, group) {
		t.Error("a group whose only voter was restored would stay stuck")
	}
}
