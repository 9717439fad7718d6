package classic

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// client is a simulated consumer, which follows the protocol as real ones do.
type client struct {
	Identity
	protocols  []Protocol
	generation int32
	assignees  []Member // if it leads
	waiting    Ticket
	joined     bool
	synced     bool
}

// world is a group, its clients, and storage that lags behind it.
type world struct {
	*rapid.T
	now      time.Time
	group    *Group
	clients  []*client
	tickets  Ticket
	parked   map[Ticket]*client
	unstored []Save
	stored   Generation
}

// TestRandomHistories interleaves clients, crashes, slow storage and failovers.
// Whatever happened, the survivors then become stable, and in the end nothing is left.
func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{T: t, now: epoch, group: newGroup(), parked: map[Ticket]*client{}}
		for i := range 4 {
			w.clients = append(w.clients, w.newClient(i))
		}
		pick := rapid.IntRange(0, len(w.clients)-1)
		step := func(t *rapid.T) { w.step(w.clients[pick.Draw(t, "client")]) }
		t.Repeat(map[string]func(*rapid.T){
			"step": step, "step 2": step, "step 3": step, "step 4": step, "step 5": step, "step 6": step,
			"restart": func(t *rapid.T) {
				i := pick.Draw(t, "client")
				w.clients[i] = w.newClient(i)
			},
			"leave": func(t *rapid.T) {
				w.group.Leave(w.now, []Identity{w.clients[pick.Draw(t, "client")].Identity})
				w.deliver()
			},
			"rejoin":   func(t *rapid.T) { w.clients[pick.Draw(t, "client")].joined = false },
			"store":    func(*rapid.T) { w.store() },
			"store 2":  func(*rapid.T) { w.store() },
			"wait":     func(t *rapid.T) { w.wait(time.Duration(rapid.IntRange(1, 15).Draw(t, "seconds")) * time.Second) },
			"failover": func(*rapid.T) { w.failover() },
			"":         func(*rapid.T) { w.checkBooks() },
		})

		for range 200 {
			for _, c := range w.clients {
				w.step(c)
			}
			w.store()
			w.wait(time.Second)
		}
		for _, c := range w.clients {
			if !c.synced || w.group.AllowCommit(w.now, c.Identity, c.generation) != nil {
				t.Fatalf("client %+v never became stable; the group is %s", c, w.group.State())
			}
		}
		if w.group.State() != Stable || len(w.group.members) != len(w.clients) {
			t.Fatalf("the group is %s with %d members", w.group.State(), len(w.group.members))
		}

		w.wait(time.Hour)
		w.store()
		if g := w.group; !g.Idle() || g.Bytes() != 0 || !g.Wake().IsZero() || len(w.parked) > 0 || len(w.stored.Members) > 0 {
			t.Fatalf("after all clients went: %+v, %d unanswered, stored %+v", g, len(w.parked), w.stored)
		}
	})
}

func (w *world) newClient(i int) *client {
	c := &client{}
	if i%2 == 1 {
		c.InstanceID = fmt.Sprint("instance-", i)
	}
	names := rapid.SampledFrom([][]string{{"range"}, {"range", "sticky"}, {"sticky", "range"}}).Draw(w.T, "protocols")
	for _, name := range names {
		c.protocols = append(c.protocols, Protocol{name, []byte(name)})
	}
	return c
}

func (w *world) park(c *client) Ticket {
	w.tickets++
	c.waiting, w.parked[w.tickets] = w.tickets, c
	return w.tickets
}

func assignmentFor(instanceOrMember string, generation int32) []byte {
	return fmt.Appendf(nil, "%s in %d", instanceOrMember, generation)
}

func (who Identity) lasting() string {
	if who.InstanceID != "" {
		return who.InstanceID
	}
	return who.MemberID
}

func (w *world) step(c *client) {
	switch {
	case c.waiting != 0:
	case !c.joined:
		c.synced = false
		ticket := w.park(c)
		w.group.Join(w.now, ticket, JoinRequest{
			Identity: c.Identity, NewID: fmt.Sprint("member-", ticket), SessionTimeout: 10 * time.Second, RebalanceTimeout: 20 * time.Second,
			ProtocolType: "consumer", Protocols: c.protocols, RequireID: ticket%3 > 0, CanSkipAssignment: ticket%2 > 0,
		}, maxGroupBytes)
	case !c.synced:
		r := SyncRequest{Identity: c.Identity, Generation: c.generation, Assignments: map[string][]byte{}}
		for _, m := range c.assignees {
			r.Assignments[m.MemberID] = assignmentFor(m.lasting(), c.generation)
		}
		w.group.Sync(w.now, w.park(c), r, maxGroupBytes)
	default:
		w.failed(c, w.group.Heartbeat(w.now, c.Identity, c.generation))
	}
	w.deliver()
}

func (w *world) failed(c *client, err error) bool {
	if err == nil {
		return false
	}
	if errors.Is(err, kerr.FencedInstanceID) && slices.Contains(w.clients, c) {
		// Only an old self that joins again after a failover could do this, and
		// in this world old selves send nothing.
		w.Fatalf("the newest %s was fenced", c.InstanceID)
	}
	if errors.Is(err, kerr.UnknownMemberID) {
		c.MemberID = ""
	}
	c.joined, c.synced = false, false
	return true
}

func (w *world) answered(ticket Ticket) *client {
	c, ok := w.parked[ticket]
	if !ok {
		w.Fatalf("ticket %d was answered twice", ticket)
	}
	delete(w.parked, ticket)
	c.waiting = 0
	return c
}

func (w *world) deliver() {
	actions := w.group.Drain()
	w.unstored = append(w.unstored, actions.Saves...)
	for _, r := range actions.Joins {
		c := w.answered(r.Ticket)
		if r.MemberID != "" {
			c.MemberID = r.MemberID
		}
		if w.failed(c, r.Err) {
			continue
		}
		if !slices.ContainsFunc(c.protocols, func(p Protocol) bool { return p.Name == r.Protocol }) {
			w.Fatalf("%s was given the protocol %q, which it lacks", c.MemberID, r.Protocol)
		}
		if (r.Leader == r.MemberID) != (len(r.Members) > 0) {
			w.Fatalf("the leader alone must get the members: %+v", r)
		}
		c.joined, c.generation, c.assignees = true, r.Generation, r.Members
	}
	for _, r := range actions.Syncs {
		c := w.answered(r.Ticket)
		if w.failed(c, r.Err) {
			continue
		}
		c.synced = true
		if !w.stored.Assigned || w.stored.Number != c.generation {
			w.Fatalf("generation %d was handed out while the store has %+v", c.generation, w.stored)
		}
		// A failover can reuse a number, so an earlier leader may have left it out.
		if len(r.Assignment) > 0 && !bytes.Equal(r.Assignment, assignmentFor(c.lasting(), c.generation)) {
			w.Fatalf("%+v was assigned %q in generation %d", c.Identity, r.Assignment, c.generation)
		}
	}
}

func (w *world) store() {
	if len(w.unstored) == 0 {
		return
	}
	save := w.unstored[0]
	if save.Generation.Number < w.stored.Number {
		w.Fatalf("the stored generation fell from %d to %d", w.stored.Number, save.Generation.Number)
	}
	w.stored, w.unstored = save.Generation, w.unstored[1:]
	w.group.Saved(w.now, save.Number)
	w.deliver()
}

func (w *world) wait(d time.Duration) {
	end := w.now.Add(d)
	for wake := w.group.Wake(); !wake.IsZero() && !wake.After(end); wake = w.group.Wake() {
		w.now = wake
		w.group.Tick(w.now)
		if w.group.Wake().Equal(wake) {
			w.Fatal("Tick left its own time due")
		}
		w.deliver()
	}
	w.now = end
}

func (w *world) failover() {
	for ticket := range w.parked {
		w.failed(w.answered(ticket), kerr.NotCoordinator)
	}
	w.group, w.unstored = Restore(w.now, w.stored), nil
	w.deliver()
}

// checkBooks recounts what the group keeps running totals of.
func (w *world) checkBooks() {
	g := w.group
	size, joined, parked, static := 0, 0, len(g.held), 0
	for id := range g.pending {
		size += pendingSize(id)
	}
	for _, m := range g.members {
		size += m.size()
		if m.join != 0 {
			joined++
		}
		if m.sync != 0 {
			parked++
		}
		if m.InstanceID != "" {
			static++
		}
		if m.canExpire() && (g.wake.IsZero() || g.wake.After(m.expires) || !m.expires.After(w.now)) {
			w.Fatalf("%s expires at %v; it is %v and the group wakes at %v", m.MemberID, m.expires, w.now, g.wake)
		}
	}
	if size != g.bytes || joined != g.joined || static != len(g.instances) || parked+joined != len(w.parked) ||
		g.support["range"] != len(g.members) || (g.state == Empty) != (len(g.members) == 0) {
		w.Fatalf("the books are wrong, with %d requests unanswered: %+v", len(w.parked), g)
	}
}
