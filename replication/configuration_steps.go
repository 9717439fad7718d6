package replication

import "slices"

// nextToward returns the next configuration on the way to want, or nil if there is none for now. It
// differs from c, which must be committed, in one broker at most. fit reports whether a voter is in sync,
// or a learner is ready to vote. It never removes the leader: see leaderMustLeave.
func (c *configuration) nextToward(want Placement, leader int32, fit func(node int32) bool) *configuration {
	if want.Epoch > c.CompletedEpoch && want.Epoch >= c.Epoch {
		if next := c.step(want, leader, fit); next != nil {
			return next
		}
	}
	if c.isUnmarkedPair() {
		next := *c
		next.Paired = true
		return &next
	}
	return nil
}

func (c *configuration) isUnmarkedPair() bool { return len(c.voters) == 2 && !c.Paired }

func (c *configuration) step(want Placement, leader int32, fit func(int32) bool) *configuration {
	next := *c
	if want.Epoch > c.Epoch {
		// Record the epoch first, so that a leader that knows only an older placement changes nothing.
		next.Epoch, next.voters = want.Epoch, want.order(c.voters)
		return &next
	}
	wanted := slices.Concat(want.Voters, want.NonVoters)
	for _, node := range c.learners {
		if !slices.Contains(wanted, node) {
			next.learners = without(c.learners, node)
			return &next
		}
	}
	for _, node := range wanted {
		if !c.isMember(node) {
			next.learners = append(slices.Clone(c.learners), node)
			return &next
		}
	}
	if slices.Equal(c.voters, want.Voters) {
		next.CompletedEpoch, next.Paired = want.Epoch, len(c.voters) == 2
		return &next
	}
	if !c.hasVoters(want) {
		return c.promotion(want, fit)
	}
	return c.removal(want, leader, fit)
}

func (c *configuration) hasVoters(want Placement) bool {
	return !slices.ContainsFunc(want.Voters, func(node int32) bool { return !c.isVoter(node) })
}

// leaderMustLeave reports whether the rest of a move waits for a leadership transfer.
func (c *configuration) leaderMustLeave(want Placement, leader int32) bool {
	return want.Epoch == c.Epoch && want.Epoch > c.CompletedEpoch && !slices.Contains(want.Voters, leader) && c.hasVoters(want)
}

func (c *configuration) promotion(want Placement, fit func(int32) bool) *configuration {
	for _, node := range want.Voters {
		if !c.isVoter(node) && fit(node) {
			next := *c
			next.voters, next.learners = want.order(append(slices.Clone(c.voters), node)), without(c.learners, node)
			next.Paired = len(c.voters) == 1 // only this leader could lead under the old configuration
			return c.changeVoters(&next, fit)
		}
	}
	return nil
}

// removal removes a voter altogether, even one that is to stay as a learner. If it were demoted and alone
// held that entry, it could neither campaign nor vote for the others, whose logs are shorter.
func (c *configuration) removal(want Placement, leader int32, fit func(int32) bool) *configuration {
	if !slices.Contains(want.Voters, leader) {
		return nil
	}
	leaving := c.voters[len(want.Voters):]
	unfit := slices.IndexFunc(leaving, func(node int32) bool { return !fit(node) })
	next := *c
	next.voters, next.Paired = without(c.voters, leaving[max(unfit, 0)]), false
	return c.changeVoters(&next, fit)
}

// changeVoters returns next, or first the step that clears Paired. It returns nil unless both
// configurations have a quorum that is fit.
func (c *configuration) changeVoters(next *configuration, fit func(int32) bool) *configuration {
	if !next.hasQuorum(fit) || !c.hasQuorum(fit) {
		return nil
	}
	if c.Paired {
		unpaired := *c
		unpaired.Paired = false
		return &unpaired
	}
	return next
}

// order returns the voters that p wants, in its order, and then the others.
func (p Placement) order(voters []int32) []int32 {
	wanted := slices.DeleteFunc(slices.Clone(p.Voters), func(node int32) bool { return !slices.Contains(voters, node) })
	others := slices.DeleteFunc(slices.Clone(voters), func(node int32) bool { return slices.Contains(p.Voters, node) })
	return append(wanted, others...)
}
