package simulation

import (
	"fmt"
	"slices"
	"sync"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// rule names a promise that a history can break.
type rule string

const (
	twoLeaders     rule = "two leaders in one term"
	logsDiffer     rule = "logs do not match"
	commitChanged  rule = "a committed entry was lost or changed"
	writeInvented  rule = "a write was refused or repeated, and is committed"
	staleRead      rule = "stale read"
	noProgress     rule = "no progress after healing"
	brokerFailed   rule = "a broker stopped by itself"
	simulatorFault rule = "the simulator has failed"
)

// violation is a broken rule.
type violation struct {
	rule   rule
	detail string
}

func (v *violation) Error() string { return string(v.rule) + ": " + v.detail }

// model is what a history has shown of each group, against which all that follows is checked.
type model struct {
	trace *trace

	// mu guards the model, and all replicas. It is never held during a wait.
	mu      sync.Mutex
	groups  []*group // in the order in which they were first opened
	writes  []write  // by the number that each proposal's data begins with
	winners map[election]int32

	failing   sync.Mutex
	violation *violation // the first
}

// election names its group as the brokers' logs do.
type election struct {
	group string
	term  uint64
}

// write is the fate of a proposal.
type write struct{ refused, committed bool }

// group is one Raft group. Its state machine is the list of its proposals, so a replica's
// state is a length, and a read returns that length.
type group struct {
	id        replication.GroupID
	storage   replication.Storage
	replicas  []*replica // the latest on each broker that has had one
	committed []proposal // each as the first replica to apply it saw it
	// observed is the longest state that a client has seen, by a read or by an acknowledgement.
	observed   int
	leaders    map[uint64]int32 // by term
	newestTerm uint64           // in which a leader has begun to serve
	entries    map[position]content
}

// position names an entry of a Raft log.
type position struct{ index, term uint64 }

type proposal struct {
	position
	write uint64
}

// content is what must be the same wherever two logs have the same position.
type content struct {
	kind         uint8
	sum          uint32
	offset       int64
	appendedAt   int64
	previousTerm uint64 // 0 if it is not known
}

// fail may be called with or without mu.
func (m *model) fail(broken rule, format string, args ...any) {
	m.failing.Lock()
	defer m.failing.Unlock()
	if m.violation == nil {
		m.violation = &violation{broken, fmt.Sprintf(format, args...)}
		m.trace.add("VIOLATION: %v", m.violation)
		m.trace.freeze()
	}
}

func (m *model) failure() *violation {
	m.failing.Lock()
	defer m.failing.Unlock()
	return m.violation
}

// The methods below need mu.

func (m *model) group(id replication.GroupID) *group {
	if at := slices.IndexFunc(m.groups, func(g *group) bool { return g.id == id }); at >= 0 {
		return m.groups[at]
	}
	g := &group{id: id, leaders: map[uint64]int32{}, entries: map[position]content{}}
	m.groups = append(m.groups, g)
	return g
}

// checkElected also sees the winners that never come to serve.
func (m *model) checkElected(e election, winner int32) {
	if other, ok := m.winners[e]; ok && other != winner {
		m.fail(twoLeaders, "brokers %d and %d have won term %d of group %s", other, winner, e.term, e.group)
	}
	m.winners[e] = winner
}

func (m *model) checkLeader(g *group, term uint64, leader int32) {
	if other, ok := g.leaders[term]; !ok {
		g.leaders[term] = leader
	} else if other != leader {
		m.fail(twoLeaders, "brokers %d and %d lead group %d in term %d", other, leader, g.id, term)
	}
}

// checkApplied takes the proposal that a replica applies after r.applied others.
func (m *model) checkApplied(r *replica, p proposal) {
	g := r.group
	if r.applied < len(g.committed) {
		if first := g.committed[r.applied]; first != p {
			m.fail(commitChanged, "%v applies %+v where %+v was committed", r, p, first)
		}
		return
	}
	if w := m.writes[p.write]; w.refused || w.committed {
		m.fail(writeInvented, "%v applies %+v, which is %+v", r, p, w)
	}
	m.writes[p.write].committed = true
	g.committed = append(g.committed, p)
}

// checkReads reads from every replica that would answer a client from its lease.
func (m *model) checkReads(g *group) {
	for _, r := range g.replicas {
		switch {
		case !r.serving():
		case r.applied < g.observed:
			m.fail(staleRead, "%v serves %d writes in term %d, and a client has seen %d", r, r.applied, r.session.Term(), g.observed)
		case r.session.Term() < g.newestTerm:
			m.fail(staleRead, "%v holds a lease in term %d, and a leader has served in term %d", r, r.session.Term(), g.newestTerm)
		default:
			g.observed = r.applied
		}
	}
}

// checkEntries takes adjacent entries of a replica's log. If all logs agree on each
// position's content and on the term before it, they match up to any position that they share.
func (m *model) checkEntries(r *replica, entries []log.Entry) {
	g := r.group
	var previousTerm uint64
	for _, e := range entries {
		at, own := position{e.Index, e.Term}, content{e.Kind, e.Sum, e.Offset, e.AppendedAt, previousTerm}
		known, ok := g.entries[at]
		if own.previousTerm == 0 {
			own.previousTerm = known.previousTerm
		} else if known.previousTerm == 0 {
			known.previousTerm = own.previousTerm
		}
		if ok && own != known {
			m.fail(logsDiffer, "%v has %+v at %+v, and another log has had %+v", r, own, at, known)
		}
		g.entries[at], previousTerm = own, e.Term
	}
}
