package classic

import (
	"fmt"
	"slices"
	"time"
)

// Leave removes members, and returns an error or nil for each. A static member
// may be named by its instance id alone.
func (g *Group) Leave(now time.Time, leaving []Identity) []error {
	errs := make([]error, len(leaving))
	for i, who := range leaving {
		if g.dropPending(who.MemberID) {
			continue
		}
		if m := g.instances[who.InstanceID]; m != nil && who.MemberID == "" {
			who = m.Identity
		}
		m, err := g.find(who)
		if errs[i] = err; err == nil {
			g.remove(m)
			g.rebalance(now, fmt.Sprintf("member %q left", m.MemberID))
		}
	}
	g.completeIfAllJoined(now)
	return errs
}

// rebalance starts the wait for every member to join, unless it has begun.
func (g *Group) rebalance(now time.Time, reason string) {
	if g.state == PreparingRebalance {
		return
	}
	for _, m := range g.ordered() {
		if m.sync != 0 {
			g.refuseSync(m, errRebalancing)
			g.renew(now, m)
		}
		m.mustSync = false
	}
	g.state, g.assignmentSave = PreparingRebalance, 0
	g.restartDeadline(now)
	g.actions.Rebalances = append(g.actions.Rebalances, reason)
}

// awaitMore precedes the rebalance for a new member. It holds back the first generation of a group
// that was empty, so that consumers which start together share it. The rebalance timeout still applies.
func (g *Group) awaitMore(now time.Time, delay time.Duration) {
	if g.state == Empty {
		g.gatherLimit = now.Add(min(maxInitialDelays*delay, maxGathering))
	} else if g.gatherUntil.IsZero() {
		return
	}
	if g.gatherUntil = now.Add(delay); g.gatherUntil.After(g.gatherLimit) {
		g.gatherUntil = g.gatherLimit
	}
	if g.gatherUntil.After(now) {
		g.wakeBy(g.gatherUntil)
	}
}

func (g *Group) completeIfAllJoined(now time.Time) {
	allJoined := g.joined == len(g.members) && len(g.pending) == 0 && !now.Before(g.gatherUntil)
	if g.state == PreparingRebalance && (allJoined || len(g.members) == 0) {
		g.completeJoin(now)
	}
}

// completeJoin starts the next generation. Static members that have not joined
// stay in it, since only their session timeout removes them.
func (g *Group) completeJoin(now time.Time) {
	g.gatherUntil = time.Time{}
	for _, m := range g.ordered() {
		if m.join == 0 && m.InstanceID == "" {
			g.remove(m)
		}
	}
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol, g.leader, g.deadline = Empty, "", "", time.Time{}
		g.save()
		return
	}
	g.restartDeadline(now)
	if g.joined == 0 {
		return // no member has joined, so there can be no leader yet
	}

	members := g.ordered()
	if leader := g.members[g.leader]; leader == nil || leader.join == 0 {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.join != 0 })].MemberID
	}
	g.generation++
	g.state, g.protocol = CompletingRebalance, g.selectProtocol()
	for _, m := range members {
		g.assign(m, nil)
	}

	// A static member must not learn an id that a new coordinator would not
	// know: it would be fenced, which clients take as fatal.
	var save uint64
	if g.unsavedInstances {
		save = g.save()
	}
	for _, m := range members {
		switch {
		case m.join != 0 && save != 0:
			g.held = append(g.held, heldJoin{save, g.joinReply(m, m.join)})
		case m.join != 0:
			g.actions.Joins = append(g.actions.Joins, g.joinReply(m, m.join))
		}
		m.join, m.isNew, m.mustSync = 0, false, true
		g.renew(now, m)
	}
	g.joined = 0
}

// selectProtocol lets each member vote for its favourite among the protocols
// that all support. The oldest member's preference breaks a tie.
func (g *Group) selectProtocol() string {
	members := g.ordered()
	votes := map[string]int{}
	for _, m := range members {
		votes[m.Protocols[slices.IndexFunc(m.Protocols, g.allSupport)].Name]++
	}
	winner, most := "", 0
	for _, p := range members[0].Protocols {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}
