package classic

import (
	"slices"
	"time"
)

// Generation is the stored state from which a new coordinator resumes a group.
type Generation struct {
	Number       int32
	ProtocolType string
	Protocol     string
	Leader       string
	Assigned     bool     // false if the members have no assignments yet
	Members      []Member // oldest first
}

// Save asks for a generation to be stored.
type Save struct {
	Number     uint64 // counts up from 1
	Generation Generation
}

// heldJoin is a reply that waits for a Save.
type heldJoin struct {
	save  uint64
	reply JoinReply
}

// Restore returns a group that resumes from a stored generation, with a fresh session for every
// member.
func Restore(now time.Time, stored Generation) *Group {
	g := newGroup()
	g.generation, g.protocolType, g.protocol, g.leader = stored.Number, stored.ProtocolType, stored.Protocol, stored.Leader
	for _, details := range stored.Members {
		g.renew(now, g.add(details))
		g.state = Stable
	}
	g.savedBytes = g.bytes
	if g.state == Stable && !stored.Assigned {
		g.rebalance(now, "the coordinator changed during a rebalance")
	}
	return g
}

// Generation returns the group as it stands.
func (g *Group) Generation() Generation {
	return Generation{
		Number:       g.generation,
		ProtocolType: g.protocolType,
		Protocol:     g.protocol,
		Leader:       g.leader,
		Assigned:     g.state == Stable || g.assignmentSave != 0,
		Members:      g.Members(),
	}
}

func (g *Group) save() uint64 {
	g.saves++
	g.unsavedInstances = false
	g.savedBytes = 0
	for _, m := range g.members {
		g.savedBytes += m.size()
	}
	g.actions.Saves = append(g.actions.Saves, Save{g.saves, g.Generation()})
	return g.saves
}

// Saved reports that every Save through number is stored. There is no report
// of failure: the owner then throws the Group away.
func (g *Group) Saved(now time.Time, number uint64) {
	g.held = slices.DeleteFunc(g.held, func(h heldJoin) bool {
		if h.save > number {
			return false
		}
		g.actions.Joins = append(g.actions.Joins, h.reply)
		if m := g.members[h.reply.MemberID]; m != nil {
			g.renew(now, m)
		}
		return true
	})
	if g.assignmentSave == 0 || g.assignmentSave > number {
		return
	}
	g.state, g.assignmentSave = Stable, 0
	for _, m := range g.ordered() {
		if m.sync != 0 {
			g.answerSync(now, m)
		}
	}
}
