package classic

import (
	"bytes"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// SyncRequest is a SyncGroup request. The group copies the assignments it keeps.
type SyncRequest struct {
	Identity
	Generation int32
	// ProtocolType and Protocol must match the group's, unless they are nil.
	ProtocolType *string
	Protocol     *string
	// Assignments, by member id, count only when they come from the leader.
	Assignments map[string][]byte
}

// SyncReply answers a SyncRequest.
type SyncReply struct {
	Ticket       Ticket
	Err          error
	ProtocolType string
	Protocol     string
	Assignment   []byte
}

// Sync asks for a member's assignment. The reply comes out once the leader's
// assignment has been stored. It makes Bytes rise by at most room.
func (g *Group) Sync(now time.Time, ticket Ticket, r SyncRequest, room int) {
	if err := g.sync(now, ticket, &r, room); err != nil {
		g.actions.Syncs = append(g.actions.Syncs, SyncReply{Ticket: ticket, Err: err})
	}
}

func (g *Group) sync(now time.Time, ticket Ticket, r *SyncRequest, room int) error {
	m, err := g.current(r.Identity, r.Generation)
	switch {
	case err != nil:
		return err
	case r.ProtocolType != nil && *r.ProtocolType != g.protocolType, r.Protocol != nil && *r.Protocol != g.protocol:
		return errProtocol
	case g.state == PreparingRebalance:
		return errRebalancing
	}
	if g.state == CompletingRebalance && m.MemberID == g.leader && g.assignmentSave == 0 {
		if err := g.takeAssignments(r.Assignments, room); err != nil {
			g.rebalance(now, "the assignment was refused: "+err.Error())
			return err
		}
	}
	g.refuseSync(m, errRebalancing)
	m.sync, m.mustSync = ticket, false
	if g.state == Stable {
		g.answerSync(now, m)
	}
	return nil
}

func (g *Group) takeAssignments(assignments map[string][]byte, room int) error {
	growth := 0
	for id := range g.members {
		size := len(assignments[id])
		if size > maxAssignmentBytes {
			return kafkaerr.New(kerr.MessageTooLarge, "a member's assignment is over %d bytes", maxAssignmentBytes)
		}
		growth += size
	}
	if err := g.checkGrowth(growth, room); err != nil {
		return err
	}
	for id, m := range g.members {
		g.assign(m, bytes.Clone(assignments[id]))
	}
	g.assignmentSave = g.saves + 1 // set first, so that the Save counts as assigned
	g.save()
	return nil
}

func (g *Group) answerSync(now time.Time, m *member) {
	g.actions.Syncs = append(g.actions.Syncs,
		SyncReply{Ticket: m.sync, ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.Assignment})
	m.sync = 0
	g.renew(now, m)
}

func (g *Group) refuseSync(m *member, err error) {
	if m.sync != 0 {
		g.actions.Syncs = append(g.actions.Syncs, SyncReply{Ticket: m.sync, Err: err})
		m.sync = 0
	}
}
