package replication

import (
	"context"
	"slices"
	"time"
)

// An election or a proof that involves a restored voter hears from all voters. Among three or more, one
// that was not restored then knows of any change of voters. Among one or two, only the restored one may
// have known, and the commits since may all be on outsiders: brokers that are not voters in its
// configuration.

// outsiderGrace is how long such an election waits after the replica's start. By then it has its
// placement, and brokers that joined after the backup have greeted this one.
const outsiderGrace = 3 * greetingPause

// mayHaveForgottenVoters takes the statuses of c's voters. A marked pair cannot change without both.
func (p preVote) mayHaveForgottenVoters(c *configuration) bool {
	remembers := func(s peerStatus) bool { return s.Presence == replicaRunning && s.Index > 0 && !s.isRestored() }
	return len(c.voters) <= 2 && slices.ContainsFunc(p, peerStatus.isRestored) && (!c.Paired || !slices.ContainsFunc(p, remembers))
}

// askOutsiders reports whether this replica may go on as far as outsiders are concerned, and returns the
// highest term of those that are voters. awaited are the voters with a longer log, and the brokers that do
// not answer though a move may have made them voters.
func (r *replica) askOutsiders(ctx context.Context, c *configuration) (term uint64, awaited []int32, ok bool) {
	if r.host.cfg.Listener != nil && time.Since(r.started) < outsiderGrace {
		return 0, nil, false
	}
	want, end := r.placement.Load(), r.store.end()
	for node, s := range r.statuses(ctx, slices.DeleteFunc(r.host.members.stored().ids(), c.isVoter)) {
		var waits bool
		switch {
		case s.Presence == replicaRunning && !s.Learner:
			term = max(term, s.Term)
			waits = s.isAheadOf(end.term(), end.index)
		case s.Presence == replicaAbsent:
			// The placements that we have missed could have named any broker.
			waits = want.Epoch > c.CompletedEpoch && slices.Contains(want.Voters, node) || want.Epoch > c.Epoch && !r.host.Alive(node)
		}
		if waits {
			awaited = append(awaited, node)
		}
	}
	return term, awaited, awaited == nil
}
