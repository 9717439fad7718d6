package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// Raft assumes that two entries with the same index and term are identical, and that a leader holds every
// committed entry. An undetected rollback of a folder breaks both. So before a follower takes anything
// from a leader, it has the leader compare their logs.

// comparisonService is the call from the follower to the leader.
const comparisonService = "replication.compare"

// comparisonRequest precedes the follower's terms.
type comparisonRequest struct {
	Group GroupID
	Term  uint64 // the leader's, or 0 to ask any replica
	End   uint64 // the follower's last index
	// Restored asks the leader to prove that no later term has begun, which the follower
	// may have forgotten.
	Restored bool
	Terms    uint32
}

// comparison is the leader's answer.
type comparison struct {
	// Agreed is the last index at which both logs have the same term, or 0 if the leader's
	// terms do not reach back to the follower's.
	Agreed uint64
	// AppendedAt is the time of the leader's entry at Agreed, or 0 if that entry is gone.
	AppendedAt int64
	// TermBegan is the time of the first entry in that entry's term, or 0 if that is unknown.
	TermBegan int64
	// Offset is the first offset after the entry at Agreed.
	Offset int64
}

// verifiedLeader is a leader whose log has been compared with ours. A broker that is rolled back can lead
// the same term twice, but it must reconnect, which changes introductions.
type verifiedLeader struct {
	leader        int32
	term          uint64
	introductions uint64
}

func (r *replica) hasVerified(a verifiedLeader) bool {
	last := r.verified.Load()
	return last != nil && *last == a
}

// verifyLeader returns nil once this incarnation of the replica may take entries or a snapshot from the
// leader of a term.
func (r *replica) verifyLeader(leader int32, term uint64) error {
	a := verifiedLeader{leader, term, r.host.mesh.Introductions(leader)}
	if r.hasVerified(a) || term < r.hardState.term() || r.host.FeatureLevel() < formats.Level2 {
		return nil
	}
	r.verifying.Lock()
	defer r.verifying.Unlock()
	if r.hasVerified(a) {
		return nil
	}
	committed := r.committedIndex()
	end := r.store.end()
	found, err := r.compareWith(leader, comparisonRequest{Term: term, Restored: r.hardState.uncleanReason().restored()}, end)
	if err != nil {
		return fmt.Errorf("comparing logs with the leader: %w", err)
	}
	if err := r.checkDivergence(found, end, committed, term); err != nil {
		r.fail(err)
		return err
	}
	r.verified.Store(new(a))
	return nil
}

// verifySnapshotSender must precede each call of a snapshot. A replica that has failed accepts none, since
// it may be about to be set aside.
func (g *Group) verifySnapshotSender(leader int32, term uint64) error {
	r := g.replica.Load()
	if r == nil {
		return nil
	}
	if !r.enter() {
		return errAbsent
	}
	defer r.release()
	return r.verifyLeader(leader, term)
}

func (r *replica) compareWith(node int32, request comparisonRequest, end logEnd) (found comparison, err error) {
	request.Group, request.End, request.Terms = r.cfg.ID, end.index, uint32(len(end.terms))
	ctx, cancel := context.WithTimeout(r.ctx, r.host.peers.controlTimeout())
	defer cancel()
	reply, err := r.host.peers.call(ctx, mesh.Control, node, comparisonService, pack(pack(nil, &request), end.terms))
	if err == nil {
		_, err = unpack(reply, &found)
	}
	return found, err
}

// discountForks adjusts a pre-vote for voters that have committed different entries than this replica, as
// they can after a rollback. The majority's entries win. A forked voter counts as empty, since it will be
// set aside. If the forked voters are the majority, this replica sets itself aside.
func (r *replica) discountForks(c *configuration, p preVote) {
	committed, end := r.committedIndex(), r.store.end()
	var forked []int32
	for at, s := range p {
		own := end.termAt(s.Commit.Index)
		switch {
		case s.Commit.Term == 0 || own == s.Commit.Term || own == 0 && s.Commit.Index <= end.index:
		case s.Commit.Index <= committed || s.Commit.Term < end.termAt(committed):
			p[at], forked = peerStatus{Presence: replicaEmpty, Term: s.Term, HasLeader: s.HasLeader}, append(forked, c.voters[at])
		case !p.isUnclean():
			// We lack an entry that this voter has committed. Count its log as ahead, even if our last
			// term is later.
			p[at].Index, p[at].LogTerm = max(s.Index, end.index+1), max(s.LogTerm, end.term())
		}
	}
	if len(forked) >= c.majority() {
		if found, err := r.compareWith(forked[0], comparisonRequest{}, end); err == nil {
			r.fail(divergence{From: found.Offset, To: end.offset})
		}
	}
}

// checkDivergence returns a divergence if the logs differ in a way that Raft would miss, or would mend by
// truncating committed entries.
func (r *replica) checkDivergence(found comparison, end logEnd, committed, leadersTerm uint64) error {
	if found.Agreed == 0 {
		return nil
	}
	differ := func(own, leaders int64) bool { return own != 0 && leaders != 0 && own != leaders }
	term := end.terms[max(0, end.terms.position(found.Agreed))]
	if differ(term.AppendedAt, found.TermBegan) || differ(r.appendedAt(found.Agreed), found.AppendedAt) {
		// The same term has different timestamps, so it has had two leaders.
		return divergence{From: term.Offset, To: end.offset}
	}
	if found.Agreed < committed || found.Agreed < end.index && end.term() == leadersTerm {
		return divergence{From: found.Offset, To: end.offset}
	}
	return nil
}

// appendedAt returns the time that an entry's leader gave it, or 0 if it cannot be read.
func (r *replica) appendedAt(index uint64) int64 {
	var v log.View
	defer v.Release()
	if r.store.ReadIndex(&v, index, index+1, 1) == nil && len(v.Entries) > 0 && v.Entries[0].Index == index {
		return v.Entries[0].AppendedAt
	}
	return 0
}

func (h *Host) serveComparison(ctx context.Context, _ int32, data []byte) ([]byte, error) {
	var request comparisonRequest
	var theirs terms
	data, err := unpack(data, &request)
	if err == nil {
		theirs, _, err = unpackSlice[termStart](data, request.Terms)
	}
	if err != nil {
		return nil, err
	}
	r := h.groups.replica(request.Group)
	if r == nil || !r.enter() {
		return nil, errAbsent
	}
	defer r.release()
	t := r.leaderTerm.Load()
	leads := func() bool { return t != nil && t.term == request.Term && t.ctx.Err() == nil }
	if request.Restored && (!leads() || !t.isLatestTerm(ctx)) {
		return nil, errors.New("too few replicas answer to prove that this leader is current")
	}
	end := r.store.end()
	found := comparison{Offset: end.terms[0].Offset}
	if found.Agreed = end.terms.agreeThrough(theirs, min(end.index, request.End)); found.Agreed > 0 {
		found.AppendedAt, found.Offset = r.appendedAt(found.Agreed), end.offset
		found.TermBegan = end.terms[end.terms.position(found.Agreed)].AppendedAt
	}
	for _, list := range []terms{theirs, end.terms} {
		if at := list.position(found.Agreed + 1); at >= 0 && list[at].Index == found.Agreed+1 {
			found.Offset = list[at].Offset
		}
	}
	if request.Term != 0 && !leads() {
		return nil, ErrNotLeader
	}
	return pack(nil, &found), nil
}

// isLatestTerm reports whether no later term can have begun, whatever restored replicas have forgotten.
// Either every voter must confirm that, with any outsiders, or a majority of voters that were not restored.
func (t *leaderTerm) isLatestTerm(ctx context.Context) bool {
	c := t.r.configuration()
	answers, witnesses := preVote{t.r.status(t.r.host.cfg.ID, 0)}, 0
	if !answers[0].isRestored() {
		witnesses++
	}
	for _, s := range t.r.statuses(ctx, c.voters) {
		if s.Term > t.term {
			return false
		}
		if s.Presence != replicaAbsent {
			answers = append(answers, s)
		}
		if s.Presence == replicaRunning && !s.isRestored() {
			witnesses++
		}
		if witnesses >= c.majority() {
			break
		}
	}
	switch {
	case witnesses >= c.majority():
		return true
	case len(answers) < len(c.voters):
		return false
	case !answers.mayHaveForgottenVoters(c):
		return true
	}
	term, _, ok := t.r.askOutsiders(ctx, c)
	if term > t.term {
		t.r.raft.enterTerm(term)
	}
	return ok && term <= t.term
}
