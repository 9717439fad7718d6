package replication

import "slices"

// AddReaders says that clients will read from a follower. For the rest of the term it is told of
// each commit at once, as with GroupConfig.PromptCommit.
func (l *LeaderSession) AddReaders(node int32) {
	if f := l.leaderTerm.follower(node); f != nil {
		f.hasReaders.Store(true)
		l.leaderTerm.startSendingCommit(f)
	}
}

// WithReaders lists the followers that were given to AddReaders in this term, and are in sync.
func (l *LeaderSession) WithReaders() (nodes []int32) {
	for _, node := range l.InSync() {
		if f := l.leaderTerm.follower(node); f != nil && f.hasReaders.Load() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// prompts reports whether a follower is told of each commit at once, and not with the next append or review.
func (t *leaderTerm) prompts(f *follower) bool { return t.r.cfg.PromptCommit || f.hasReaders.Load() }

// ExpectReaders keeps a follower's log in the page cache during a term, as a leader's is.
func (g *Group) ExpectReaders(term uint64) { g.readInTerm.Store(term) }

// Follows reports whether this replica is a sound and current follower: another broker leads in the
// given term and counts it as in sync, and it has applied an entry of that term. It turns false before
// that leader can take this broker's silence for a failure, and so stop waiting for it.
func (g *Group) Follows(term uint64) bool {
	r := g.replica.Load()
	if r == nil || r.ctx.Err() != nil || r.damage.Load() != nil || r.hardState.recovering() || r.hardState.unclean() {
		return false
	}
	leader, ok := g.host.Leader(g.cfg.ID)
	return ok && leader.Term == term && leader.Node != g.host.cfg.ID && slices.Contains(leader.InSync, g.host.cfg.ID) &&
		g.host.mesh.Leased(leader.Node, g.host.mesh.Epoch(leader.Node)) &&
		r.election.hasFollowed.Load() && r.store.end().termAt(r.appliedIndex.Load()) == term
}
