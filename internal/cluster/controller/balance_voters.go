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

// chooseVoters gives the controller the right number of voters, in as many racks
// as there are. It waits if it cannot have them all.
func (b *balancer) chooseVoters() {
	q := b.draft.Quorum()
	voters := slices.DeleteFunc(slices.Clone(q.Goal()), func(id int32) bool {
		return b.draft.draining(id) || b.lost(id) && !slices.Contains(q.Replicas, id)
	})
	// The best voter is up, has its rack to itself, and has a low id.
	byMerit := func(x, y int32) int {
		down := func(id int32) int { return oneIf(!slices.Contains(b.takers, id)) }
		return cmp.Or(down(x)-down(y), b.racks.shared(x, voters, x)-b.racks.shared(y, voters, y), cmp.Compare(x, y))
	}
	want := votersAmong(b.staying)
	for len(voters) > want {
		voters = without(voters, []int32{slices.MaxFunc(voters, byMerit)})
	}
	for len(voters) < want {
		spare := without(b.takers, voters)
		if len(spare) == 0 {
			return
		}
		voters = append(voters, slices.MinFunc(spare, byMerit))
	}
	if slices.Equal(voters, q.Goal()) && b.free(q) {
		voters = b.separateVoters(voters)
	}
	if !slices.Equal(voters, q.Goal()) && majority(voters, b.alive) {
		q.Target = voters
		b.apply(change{Kind: placeQuorum, Placed: &placed{Partition: q}})
	}
}

func (b *balancer) separateVoters(voters []int32) []int32 {
	for _, from := range slices.Backward(voters) {
		for _, to := range without(b.takers, voters) {
			if b.racks.gain(voters, from, to) > 0 {
				return replaced(voters, from, to)
			}
		}
	}
	return voters
}

// steerQuorum takes a change of voters a step further, and has every other broker
// follow the controller as a learner.
func (b *balancer) steerQuorum() {
	q := b.draft.Quorum()
	learners := without(slices.Sorted(maps.Keys(b.draft.brokers)), q.Goal())
	switch {
	case !q.aimsAtGoal() || !slices.Equal(learners, q.Aim.Learners):
		q = q.aiming(learners)
	case q.Moving() && b.reached(q):
		q = q.arrived()
	default:
		return
	}
	b.apply(change{Kind: placeQuorum, Placed: &placed{Partition: q}})
}
