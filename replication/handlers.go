package replication

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
)

// serveAppend takes a leader's entries, and answers once they are durable. The
// sync covers entries that were here already, too: this replica may have
// appended them as leader, and never synced them.
func (r *replica) serveAppend(from int32, env envelope, m mesh.Message) (peerStatus, error) {
	entries, err := decodeEntries(m.Head, m.Body)
	if err != nil {
		return peerStatus{}, err
	}
	last := env.Index + uint64(len(entries))
	req := &raft.AppendEntriesRequest{
		RPCHeader:    headerOf(from),
		Term:         env.Term,
		PrevLogEntry: env.Index,
		PrevLogTerm:  env.LogTerm,
		Entries:      make([]*raft.Log, len(entries)),
		// Raft would commit up to the end of its log, of which this call vouches
		// for a part only.
		LeaderCommitIndex: min(env.Commit, last),
	}
	if env.Index == bootstrapIndex {
		req.PrevLogEntry = 0 // it matches everywhere, and GetLog would not find it
	}
	logs := make([]raft.Log, len(entries))
	for i, e := range entries {
		if e.Index != env.Index+1+uint64(i) || e.Index <= bootstrapIndex || e.Term > env.Term {
			return peerStatus{}, fmt.Errorf("entry %d of term %d is out of place", e.Index, e.Term)
		}
		logs[i] = raft.Log{Index: e.Index, Term: e.Term, Type: raft.LogCommand, Extensions: fromLeader}
		req.Entries[i] = &logs[i]
		if e.Kind == kindConfiguration {
			c, err := configurationIn(e)
			if err != nil {
				return peerStatus{}, err
			}
			c.describe(&logs[i])
		}
	}

	if err := r.verifyLeader(from, env.Term); err != nil {
		return peerStatus{}, err
	}
	r.receiving.Lock()
	defer r.receiving.Unlock()
	r.received = entries
	resp, ok := r.submit(req).(*raft.AppendEntriesResponse)
	r.received = nil
	if !ok {
		return peerStatus{}, errStopped
	}
	if err := r.hardState.flush(); err != nil {
		return peerStatus{}, err
	}
	s := peerStatus{Presence: replicaRunning, OK: resp.Success, Term: resp.Term, Incarnation: r.incarnation}
	switch {
	case resp.Success:
		r.election.hasFollowed.Store(true)
		err := r.makeDurable(last)
		// A commit in the leader's own term covers all earlier ones.
		if err == nil && (r.hardState.recovering() || r.hardState.unclean()) && env.Commit <= last && r.store.end().termAt(env.Commit) == env.Term {
			r.hardState.setRecovering(false, 0)
			r.hardState.noteCaughtUp(r.restores)
			err = r.hardState.flush()
		}
		return s, err
	case resp.Term > env.Term:
		return s, nil
	case !resp.NoRetryBackoff:
		return s, ErrStorage
	}
	s.Index, err = r.agreedThrough(env.Index)
	return s, err
}

// agreedThrough suggests where to go on from after a mismatch at prev. It skips
// the whole term that conflicts, where Raft would try each entry in turn.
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
	resp, ok := r.submit(&raft.RequestVoteRequest{
		RPCHeader:    headerOf(from),
		Term:         env.Term,
		LastLogIndex: env.Index,
		LastLogTerm:  env.LogTerm,
		// The candidate has canvassed, or was told to stand by the leader.
		LeadershipTransfer: true,
	}).(*raft.RequestVoteResponse)
	if !ok {
		return peerStatus{}, errStopped
	}
	return peerStatus{Presence: replicaRunning, OK: resp.Granted, Term: resp.Term, Unclean: r.hardState.uncleanReason()}, r.hardState.flush()
}

// rejoin asks the leader to send this replica what it lacks. An idle leader
// would not notice that a follower has restarted or lost its data.
func (g *Group) rejoin(leader int32, env envelope) {
	env.Group = g.cfg.ID
	_, _ = g.host.ask(g.host.ctx, leader, mesh.Control, callRejoin, pack(nil, &env))
}

func (r *replica) serveRejoin(from int32, env envelope) peerStatus {
	if !r.configuration().isMember(from) {
		// A removed replica's term proves nothing. An entry of a later term shows that
		// this leader is the one who has missed a change.
		r.enterTerm(env.LogTerm)
		return peerStatus{Presence: replicaRunning}
	}
	r.enterTerm(env.Term)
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
