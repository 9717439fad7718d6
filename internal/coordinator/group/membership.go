package group

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

var errEmptyGroupID = kafkaerr.New(kerr.InvalidGroupID, "the group id is empty")

// lockMembership is lock for requests about members. The empty group id may
// hold offsets, as in Kafka, but not members.
func (c *Coordinator) lockMembership(group string) (*leader, error) {
	if group == "" {
		return nil, errEmptyGroupID
	}
	return c.lock(group)
}

func clipClientID(id string) string {
	if len(id) <= maxClientIDBytes {
		return id
	}
	return strings.Clone(strings.ToValidUTF8(id[:maxClientIDBytes], ""))
}

// Join returns once the member is in a generation. It fills in r.NewID and r.InitialDelay.
func (c *Coordinator) Join(ctx context.Context, group string, r classic.JoinRequest) (reply classic.JoinReply) {
	defer func() { c.logRefusal(group, reply.Err) }()
	r.ClientID, r.InitialDelay = clipClientID(r.ClientID), c.cfg.Settings().InitialRebalanceDelay
	if r.MemberID == "" {
		r.NewID = cmp.Or(r.InstanceID, r.ClientID) + "-" + uuid.NewString()
	}
	l, err := c.lockMembership(group)
	if err != nil {
		return classic.JoinReply{Err: err}
	}
	if err := cmp.Or(l.checkClassic(group), l.CheckBacklog()); err != nil {
		l.Unlock()
		return classic.JoinReply{Err: err}
	}
	if served, err := l.serveClassic(ctx, group, func(g *managedGroup, catalog managed.Catalog) {
		reply = g.ClassicJoin(time.Now(), r, catalog, maxShardMemberBytes-l.memberBytes)
	}); served {
		reply.Err = cmp.Or(err, reply.Err)
		return reply
	}
	replies := make(chan classic.JoinReply, 1)
	l.tickets++
	l.joins[l.tickets] = replies
	g := l.open(group)
	g.Join(time.Now(), l.tickets, r, maxShardMemberBytes-l.memberBytes)
	l.flush(g)
	l.Unlock()

	if reply, err = shard.Await(ctx, l.Session, replies); err != nil {
		reply.Err = err
	}
	return reply
}

// Sync returns a member's assignment, once that is committed.
func (c *Coordinator) Sync(ctx context.Context, group string, r classic.SyncRequest) (reply classic.SyncReply) {
	l, err := c.lockMembership(group)
	if err != nil {
		return classic.SyncReply{Err: err}
	}
	if served, err := l.serveClassic(ctx, group, func(g *managedGroup, catalog managed.Catalog) {
		reply = g.ClassicSync(time.Now(), r, catalog)
	}); served {
		reply.Err = cmp.Or(err, reply.Err)
		return reply
	}
	replies := make(chan classic.SyncReply, 1)
	l.tickets++
	l.syncs[l.tickets] = replies
	g := l.open(group)
	g.Sync(time.Now(), l.tickets, r, maxShardMemberBytes-l.memberBytes)
	l.flush(g)
	l.Unlock()

	reply, err = shard.Await(ctx, l.Session, replies)
	if err != nil {
		reply.Err = err
	}
	c.logRefusal(group, reply.Err)
	return reply
}

// Heartbeat renews a member's session.
func (c *Coordinator) Heartbeat(ctx context.Context, group string, who classic.Identity, generation int32) error {
	l, err := c.lockMembership(group)
	if err != nil {
		return err
	}
	var refusal error
	if served, err := l.serveClassic(ctx, group, func(g *managedGroup, catalog managed.Catalog) {
		refusal = g.ClassicHeartbeat(time.Now(), who, generation, catalog)
	}); served {
		return cmp.Or(err, refusal)
	}
	defer l.Unlock()
	g := l.open(group)
	defer l.flush(g)
	return g.Heartbeat(time.Now(), who, generation)
}

// Leave removes members, and returns an error or nil for each. If that empties
// the group it waits for the commit, so that no failover brings them back.
func (c *Coordinator) Leave(ctx context.Context, group string, leaving []classic.Identity) ([]error, error) {
	l, err := c.lockMembership(group)
	if err != nil {
		return nil, err
	}
	errs := make([]error, len(leaving))
	var changed *liveState
	if g := l.managed[group]; g != nil && g.Kind() == managed.Consumer {
		for i, who := range leaving {
			errs[i] = g.Remove(who.MemberID, who.InstanceID)
		}
		l.flushManaged(g)
		changed = &g.liveState
	} else {
		g := l.open(group)
		errs, changed = g.Leave(time.Now(), leaving), &g.liveState
		l.flush(g)
	}
	if err := l.unlockAndAwait(ctx, changed); err != nil {
		return nil, err
	}
	return errs, nil
}
