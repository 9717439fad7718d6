package controller

import (
	"cmp"
	"maps"
	"slices"
)

// votersAmong returns how many voters the controller has among so many brokers.
func votersAmong(brokers int) int {
	switch {
	case brokers >= 5:
		return 5
	case brokers >= 3:
		return 3
	}
	return brokers
}

// chooseVoters gives the controller the number of voters that votersAmong asks for, spread over the
// racks. It changes nothing while too few brokers are up for that.
func (b *balancer) chooseVoters() {
	q := b.draft.Quorum()
	voters := slices.DeleteFunc(slices.Clone(q.TargetReplicas()), func(id int32) bool {
		return b.draft.draining(id) || b.lost(id) && !slices.Contains(q.Replicas, id)
	})
	// The best voter is up, has its rack to itself, and has a low id.
	byPreference := func(x, y int32) int {
		down := func(id int32) int { return oneIf(!slices.Contains(b.eligible, id)) }
		return cmp.Or(down(x)-down(y), b.racks.shared(x, voters, x)-b.racks.shared(y, voters, y), cmp.Compare(x, y))
	}
	want := votersAmong(b.staying)
	for len(voters) > want {
		voters = without(voters, []int32{slices.MaxFunc(voters, byPreference)})
	}
	for len(voters) < want {
		spare := without(b.eligible, voters)
		if len(spare) == 0 {
			return
		}
		voters = append(voters, slices.MinFunc(spare, byPreference))
	}
	if slices.Equal(voters, q.TargetReplicas()) && b.movable(q) {
		voters = b.spreadVotersOverRacks(voters)
	}
	if !slices.Equal(voters, q.TargetReplicas()) && majority(voters, b.alive) {
		q.Target = voters
		b.apply(change{Kind: placeQuorum, Placed: &placed{Partition: q}})
	}
}

func (b *balancer) spreadVotersOverRacks(voters []int32) []int32 {
	for _, from := range slices.Backward(voters) {
		for _, to := range without(b.eligible, voters) {
			if b.racks.gain(voters, from, to) > 0 {
				return replaced(voters, from, to)
			}
		}
	}
	return voters
}

// advanceQuorum takes a change of voters a step further, and has every other broker
// follow the controller as a learner.
func (b *balancer) advanceQuorum() {
	q := b.draft.Quorum()
	learners := without(slices.Sorted(maps.Keys(b.draft.brokers)), q.TargetReplicas())
	switch {
	case !q.assignmentIsCurrent() || !slices.Equal(learners, q.TargetAssignment.Learners):
		q = q.withNewAssignment(learners)
	case q.Moving() && b.reached(q):
		q = q.withMoveCompleted(b.draft.FeatureLevel())
	default:
		return
	}
	b.apply(change{Kind: placeQuorum, Placed: &placed{Partition: q}})
}
