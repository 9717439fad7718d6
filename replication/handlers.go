package replication

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

// serveAppend takes a leader's entries, and answers once they are durable. The sync also covers entries
// that were here already, since this replica may have appended them as leader and never synced them.
func (r *replica) serveAppend(from int32, env envelope, m mesh.Message) (peerStatus, error) {
	entries, err := decodeEntries(m.Head, m.Body)
	if err != nil {
		return peerStatus{}, err
	}
	for i, e := range entries {
		if e.Index != env.Index+1+uint64(i) || e.Index <= bootstrapIndex || e.Term > env.Term {
			return peerStatus{}, fmt.Errorf("entry %d of term %d is out of place", e.Index, e.Term)
		}
	}
	req, err := newAppendRequest(from, env, entries)
	if err != nil {
		return peerStatus{}, err
	}
	if err := r.verifyLeader(from, env.Term); err != nil {
		return peerStatus{}, err
	}
	r.receiving.Lock()
	defer r.receiving.Unlock()
	result, err := r.raft.receive(req)
	if err == nil {
		err = r.hardState.flush()
	}
	if err != nil {
		return peerStatus{}, err
	}
	s := peerStatus{Presence: replicaRunning, OK: result.accepted, Term: result.term, Incarnation: r.incarnation}
	switch {
	case result.accepted:
		r.election.hasFollowed.Store(true)
		last := env.Index + uint64(len(entries))
		err := r.makeDurable(last)
		// We have caught up if we hold a commit of the leader's own term, which implies all earlier ones.
		if err == nil && (r.hardState.recovering() || r.hardState.unclean()) && env.Commit <= last && r.store.end().termAt(env.Commit) == env.Term {
			r.hardState.setRecovering(false, 0)
			r.hardState.noteCaughtUp(r.restores)
			err = r.hardState.flush()
		}
		return s, err
	case result.term > env.Term:
		return s, nil
	case !result.mismatch:
		return s, ErrStorage
	}
	s.Index, err = r.agreedThrough(env.Index)
	return s, err
}

// agreedThrough returns the index after which the leader should go on, following a mismatch at prev. It
// skips the whole conflicting term, where Raft would try each entry in turn.
func (r *replica) agreedThrough(prev uint64) (uint64, error) {
	end, committed := r.store.end(), r.committedIndex()
	switch at := end.terms.position(prev); {
	case prev > end.index:
		return end.index, nil
	case at < 0:
		return 0, nil // older than any term known here
	case prev <= committed:
		err := end.divergenceAt(prev)
		r.fail(err)
		return 0, err
	default:
		return max(committed, end.terms[at].Index-1), nil
	}
}

func (r *replica) serveVote(from int32, env envelope) (peerStatus, error) {
	granted, term, err := r.raft.vote(from, env.Term, env.Index, env.LogTerm)
	if err != nil {
		return peerStatus{}, err
	}
	s := peerStatus{Presence: replicaRunning, OK: granted, Term: term, Unclean: r.hardState.uncleanReason(), Recovering: r.reportsRecovering()}
	return s, r.hardState.flush()
}

// rejoin asks the leader to send this replica what it lacks. An idle leader
// would not notice that a follower has restarted or lost its data.
func (g *Group) rejoin(leader int32, env envelope) {
	env.Group = g.cfg.ID
	_, _ = g.host.peers.ask(g.host.ctx, leader, mesh.Control, callRejoin, pack(nil, &env))
}

func (r *replica) serveRejoin(from int32, env envelope) peerStatus {
	if !r.configuration().isMember(from) {
		// The caller is not in our configuration, so ignore its term. But if it has an entry from a later
		// term, it is we who have missed a change, and we step down.
		r.raft.enterTerm(env.LogTerm)
		return peerStatus{Presence: replicaRunning}
	}
	r.raft.enterTerm(env.Term)
	if t := r.leaderTerm.Load(); t != nil {
		switch f := t.follower(from); {
		case f == nil:
		case f.calls.Load() > 0:
			notify.Poke(f.retry)
		case f.incarnation.Load() != env.Index:
			f.reset(r.store.end().index)
			r.requestReview()
		}
	}
	return peerStatus{Presence: replicaRunning}
}
