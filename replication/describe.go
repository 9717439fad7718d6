package replication

import (
	"time"
)

// Description is a leader's view of its group.
type Description struct {
	Leader      int32
	Term        uint64
	CommitIndex uint64
	Members     []MemberDescription // the leader included
}

// MemberDescription says how far a voter or learner has come. Its zero values mean unknown.
type MemberDescription struct {
	Node  int32
	Voter bool
	// LastIndex is the last index that it has acknowledged in this term.
	LastIndex uint64
	// Heard is the present for a broker that answers pings, which stand in for Raft's heartbeats.
	Heard time.Time
	// CaughtUp is the last time at which it held all of the leader's entries.
	CaughtUp time.Time
}

// Describe returns ErrNotLeader unless this broker serves the group.
func (h *Host) Describe(group GroupID) (Description, error) {
	r := h.groups.replica(group)
	if r == nil || !r.enter() {
		return Description{}, ErrNotLeader
	}
	defer r.release()
	t := r.leaderTerm.Load()
	if t == nil {
		return Description{}, ErrNotLeader
	}
	if session := t.session.Load(); session == nil || !session.Serving() {
		return Description{}, ErrNotLeader
	}
	d := Description{Leader: h.cfg.ID, Term: t.term, CommitIndex: r.raft.commitIndex()}
	c, last, now := r.configuration(), r.store.end().index, time.Now()
	for _, node := range c.members() {
		m := MemberDescription{Node: node, Voter: c.isVoter(node)}
		if h.Alive(node) {
			m.Heard = now
		}
		switch f := t.follower(node); {
		case node == h.cfg.ID:
			m.LastIndex = last
		case f == nil:
		case m.Heard.IsZero():
			m.LastIndex = min(f.maxMatch.Load(), last)
		default:
			m.LastIndex = min(f.match.Load(), last)
		}
		if m.LastIndex == last {
			m.CaughtUp = m.Heard
		} else if m.LastIndex > 0 {
			if at := r.appendedAt(m.LastIndex + 1); at != 0 {
				m.CaughtUp = time.Unix(0, at)
			}
		}
		d.Members = append(d.Members, m)
	}
	return d, nil
}
