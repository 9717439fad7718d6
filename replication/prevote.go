package replication

import "slices"

// preVote holds the status of each voter, in order of preference.
//
// An unclean voter may have forgotten records that it acknowledged, so its vote proves nothing about a
// candidate's log. While a clean majority runs, a candidate needs all of its votes from clean voters.
// Otherwise the election is unclean, and only the longest log may win.
type preVote []peerStatus

func (p preVote) count(holds func(peerStatus) bool) (n int) {
	for _, s := range p {
		if holds(s) {
			n++
		}
	}
	return n
}

// isUnclean reports whether no leader can be elected without an unclean voter.
func (p preVote) isUnclean() bool {
	return slices.ContainsFunc(p, peerStatus.isUnclean) &&
		p.count(func(s peerStatus) bool { return s.Presence == replicaRunning && !s.isUnclean() }) <= len(p)/2
}

// cleanOnesHoldAll reports whether the running clean voters hold every commit between them, though they
// are no majority. Half of an even number overlaps every majority of c, but not of the configuration after
// c. So there must be none: either c is a marked pair, or the unclean voters would know of it, since a
// power cut takes no configuration entry. A restore can.
func (p preVote) cleanOnesHoldAll(c *configuration) bool {
	if c.isUnmarkedPair() || !c.Paired && slices.ContainsFunc(p, peerStatus.isRestored) {
		return false
	}
	return 2*p.count(func(s peerStatus) bool { return s.Presence == replicaRunning && !s.isUnclean() && s.Index > 0 }) >= len(p)
}

// mayHaveLostRecords reports whether the winner may lack records that were committed. It is false if all
// voters are cold backups: the whole cluster was then moved or restored, with its consumers' offsets.
func (p preVote) mayHaveLostRecords(c *configuration) bool {
	return p.isUnclean() && !p.cleanOnesHoldAll(c) && p.count(func(s peerStatus) bool { return s.Unclean == coldBackup }) < len(p)
}

func (p preVote) allAnswered() bool {
	return !slices.ContainsFunc(p, func(s peerStatus) bool { return s.Presence == replicaAbsent })
}

// majorityHasLost reports whether a majority has lost its write cache or is empty. Records may then be
// gone whoever else comes back, so the wait for the others is bounded. Restored replicas do not count
// here, since a voter that is down may hold everything written after the backup.
func (p preVote) majorityHasLost() bool {
	return p.count(func(s peerStatus) bool { return s.Unclean == lostCache || s.Presence == replicaEmpty }) > len(p)/2
}

// wouldWin reports whether the replica at i may be elected, and would be.
func (p preVote) wouldWin(i int) bool {
	candidate, unclean := p[i], p.isUnclean()
	if candidate.Presence != replicaRunning {
		return false
	}
	votes := 0
	for _, voter := range p {
		switch {
		case voter.Presence != replicaRunning || voter.isUnclean() && !unclean:
		case !voter.isAheadOf(candidate.LogTerm, candidate.Index):
			votes++
		case unclean:
			return false
		}
	}
	return votes > len(p)/2
}

// rank returns how many replicas should campaign before the one at self. It is false if that one should
// not campaign at all.
func (p preVote) rank(self int) (int, bool) {
	if slices.ContainsFunc(p, func(s peerStatus) bool { return s.HasLeader }) || !p.wouldWin(self) {
		return 0, false
	}
	ahead := 0
	for i, s := range p {
		if i != self && p.wouldWin(i) && (s.CanLead && !p[self].CanLead || s.CanLead == p[self].CanLead && i < self) {
			ahead++
		}
	}
	if !p[self].CanLead {
		ahead++
	}
	return ahead, true
}
