package classic

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// JoinRequest is a JoinGroup request. The group copies the metadata it keeps.
type JoinRequest struct {
	Identity
	// NewID is a unique id for the member to take if MemberID is empty.
	NewID            string
	ClientID         string
	ClientHost       string
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration // negative means the session timeout
	ProtocolType     string
	Protocols        []Protocol
	// RequireID makes a new dynamic member come back with its id (KIP-394).
	RequireID bool
	// CanSkipAssignment says that the client knows KIP-814.
	CanSkipAssignment bool
	// InitialDelay is group.initial.rebalance.delay.ms.
	InitialDelay time.Duration
}

// JoinReply answers a JoinRequest.
type JoinReply struct {
	Ticket Ticket
	Err    error
	// MemberID is set on success and with MEMBER_ID_REQUIRED.
	MemberID       string
	Generation     int32
	ProtocolType   string
	Protocol       string
	Leader         string
	Members        []Member // for the leader only
	SkipAssignment bool
}

// Join adds a member or takes one into the next generation. Its reply may come
// out of a later call. It makes Bytes rise by at most room.
func (g *Group) Join(now time.Time, ticket Ticket, r JoinRequest, room int) {
	if err := g.join(now, ticket, &r, room); err != nil {
		g.actions.Joins = append(g.actions.Joins, JoinReply{Ticket: ticket, Err: err})
	}
	g.completeIfAllJoined(now)
}

func (g *Group) join(now time.Time, ticket Ticket, r *JoinRequest, room int) error {
	if err := r.CheckLimits(); err != nil {
		return err
	}
	if !g.accepts(r) {
		return errProtocol
	}
	_, isPending := g.pending[r.MemberID]
	switch old := g.instances[r.InstanceID]; {
	case r.MemberID == "" && old != nil:
		return g.replaceInstance(now, ticket, r, old, room)
	case r.MemberID == "" && r.InstanceID == "" && r.RequireID:
		return g.issueID(now, ticket, r, room)
	case r.MemberID == "" || isPending && r.InstanceID == "":
		return g.admit(now, ticket, r, room)
	}
	return g.rejoin(now, ticket, r, room)
}

// accepts reports whether r offers a protocol that every member supports.
func (g *Group) accepts(r *JoinRequest) bool {
	if r.ProtocolType == "" || len(g.members) > 0 && r.ProtocolType != g.protocolType {
		return false
	}
	return slices.ContainsFunc(r.Protocols, g.allSupport)
}

func (g *Group) allSupport(p Protocol) bool { return g.support[p.Name] == len(g.members) }

func (r *JoinRequest) member() Member {
	m := Member{
		Identity:         r.Identity,
		ClientID:         r.ClientID,
		ClientHost:       r.ClientHost,
		SessionTimeout:   r.SessionTimeout,
		RebalanceTimeout: max(r.RebalanceTimeout, MinSessionTimeout),
	}
	if m.MemberID == "" {
		m.MemberID = r.NewID
	}
	if r.RebalanceTimeout < 0 {
		m.RebalanceTimeout = r.SessionTimeout
	}
	for _, p := range r.Protocols {
		if !slices.ContainsFunc(m.Protocols, func(kept Protocol) bool { return kept.Name == p.Name }) {
			m.Protocols = append(m.Protocols, Protocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	return m
}

var (
	errIDRequired     = kafkaerr.New(kerr.MemberIDRequired, "join again with the member id given")
	errTooManyMembers = kafkaerr.New(kerr.GroupMaxSizeReached, "the group has %d members, which is the limit", MaxMembers)
	errTooManyPending = kafkaerr.New(kerr.GroupMaxSizeReached, "the group has %d unused member ids, which is the limit", maxPending)
)

func (g *Group) issueID(now time.Time, ticket Ticket, r *JoinRequest, room int) error {
	if len(g.members) >= MaxMembers {
		return errTooManyMembers
	}
	if len(g.pending) >= maxPending {
		return errTooManyPending
	}
	if err := g.checkGrowth(pendingSize(r.NewID), room); err != nil {
		return err
	}
	g.pending[r.NewID] = now.Add(r.SessionTimeout)
	g.bytes += pendingSize(r.NewID)
	g.wakeBy(g.pending[r.NewID])
	g.actions.Joins = append(g.actions.Joins, JoinReply{Ticket: ticket, Err: errIDRequired, MemberID: r.NewID})
	return nil
}

func (g *Group) admit(now time.Time, ticket Ticket, r *JoinRequest, room int) error {
	// Dropped even on refusal, or it would hold up the others' rebalance.
	g.dropPending(r.MemberID)
	if len(g.members) >= MaxMembers {
		return errTooManyMembers
	}
	details := r.member()
	if err := g.checkGrowth(details.size(), room); err != nil {
		return err
	}
	g.protocolType = r.ProtocolType
	g.unsavedInstances = g.unsavedInstances || r.InstanceID != ""
	m := g.add(details)
	m.isNew, m.expires = true, now.Add(newMemberTimeout)
	g.wakeBy(m.expires)
	g.parkJoin(m, ticket)
	g.awaitMore(now, r.InitialDelay)
	g.rebalance(now, fmt.Sprintf("member %q joined", m.MemberID))
	return nil
}

func (g *Group) rejoin(now time.Time, ticket Ticket, r *JoinRequest, room int) error {
	m, err := g.find(r.Identity)
	if err != nil {
		return err
	}
	details := r.member()
	details.Identity, details.Assignment = m.Identity, m.Assignment

	// A member with nothing new to say probably missed its reply. A stable
	// group's leader is the exception: it rejoins when the topics change.
	unchanged := sameProtocols(m.Protocols, details.Protocols)
	if unchanged && (g.state == CompletingRebalance || g.state == Stable && m.MemberID != g.leader) {
		g.renew(now, m)
		g.actions.Joins = append(g.actions.Joins, g.joinReply(m, ticket))
		return nil
	}
	if err := g.checkGrowth(details.size()-m.size(), room); err != nil {
		return err
	}
	g.update(m, details)
	g.parkJoin(m, ticket)
	g.rebalance(now, fmt.Sprintf("member %q rejoined", m.MemberID))
	return nil
}

// replaceInstance gives a restarted static member a new id, which fences its
// old one. In a stable group it keeps its assignment, with no rebalance.
func (g *Group) replaceInstance(now time.Time, ticket Ticket, r *JoinRequest, m *member, room int) error {
	details := r.member()
	details.Assignment = m.Assignment
	if err := g.checkGrowth(details.size()-m.size(), room); err != nil {
		return err
	}
	g.refuseJoin(m, errFenced)
	g.refuseSync(m, errFenced)
	formerLeader := g.leader
	if g.leader == m.MemberID {
		g.leader = details.MemberID
	}
	g.update(m, details)
	g.unsavedInstances = true
	g.renew(now, m)

	if g.state != Stable || g.selectProtocol() != g.protocol {
		g.parkJoin(m, ticket)
		g.rebalance(now, fmt.Sprintf("instance %q restarted", m.InstanceID))
		return nil
	}
	reply := g.joinReply(m, ticket)
	if r.CanSkipAssignment {
		reply.SkipAssignment = g.leader == m.MemberID
	} else {
		// A client that saw itself as leader would compute an assignment,
		// which a stable group ignores.
		reply.Leader, reply.Members = formerLeader, nil
	}
	g.held = append(g.held, heldJoin{g.save(), reply})
	return nil
}

func (g *Group) joinReply(m *member, ticket Ticket) JoinReply {
	reply := JoinReply{
		Ticket:       ticket,
		MemberID:     m.MemberID,
		Generation:   g.generation,
		ProtocolType: g.protocolType,
		Protocol:     g.protocol,
		Leader:       g.leader,
	}
	if m.MemberID == g.leader {
		reply.Members = g.Members()
	}
	return reply
}

func (g *Group) parkJoin(m *member, ticket Ticket) {
	g.refuseJoin(m, errRebalancing)
	m.join = ticket
	g.joined++
}

func (g *Group) refuseJoin(m *member, err error) {
	if m.join != 0 {
		g.actions.Joins = append(g.actions.Joins, JoinReply{Ticket: m.join, Err: err})
		m.join = 0
		g.joined--
	}
}
