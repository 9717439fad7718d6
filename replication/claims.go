package replication

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// Leadership describes the replica that serves a group.
type Leadership struct {
	Node int32
	Term uint64
	// InSync lists the voters that are keeping up. It must not be changed.
	InSync []int32
	// CompletedEpoch is the epoch of the last Placement that the group has reached.
	CompletedEpoch uint64
}

// Leader returns a group's serving leader, whether or not this broker holds the group. It is false while
// no live broker leads it.
func (h *Host) Leader(group GroupID) (Leadership, bool) {
	c := h.claims
	c.mu.RLock()
	defer c.mu.RUnlock()
	var best Leadership
	for _, table := range c.tables {
		if l := table[group]; l.Term > best.Term {
			best = l
		}
	}
	return best, best.Term > 0
}

// AwaitLeader waits until a group has a leader that accept returns true for, or any leader
// if accept is nil. It wakes whenever Leader's answer may have changed, so a caller that
// wants the successor of a failed leader accepts a later term. The error is ctx's cause,
// or says that the host is closed.
func (h *Host) AwaitLeader(ctx context.Context, group GroupID, accept func(Leadership) bool) (Leadership, error) {
	var leader Leadership
	var found bool
	if !h.claims.anyChanged.Await(ctx, func() bool {
		leader, found = h.Leader(group)
		found = found && (accept == nil || accept(leader))
		return found || h.ctx.Err() != nil
	}) {
		return Leadership{}, context.Cause(ctx)
	}
	if !found {
		return Leadership{}, errHostClosed
	}
	return leader, nil
}

// A peer that is at most recentClaims changes behind is sent only those changes.
const recentClaims = 256

// claims holds the groups that each live broker says it leads. A peer's claims last as long as the
// connection to it, so one ping replaces the heartbeats of all its groups.
type claims struct {
	self       int32
	changed    notify.Broadcast // fires when this broker's own claims change
	anyChanged notify.Broadcast // fires when any broker's claims change, or it comes up or goes down

	mu      sync.RWMutex
	tables  map[int32]map[GroupID]Leadership
	full    map[int32]bool // brokers whose disk is full
	version uint64         // counts changes to this broker's claims and to whether its disk is full
	// recent holds the group that each recent version changed, at the version modulo its length. It
	// reaches back to version recentSince.
	recent      [recentClaims]GroupID
	recentSince uint64

	anyFull atomic.Bool
	won     atomic.Uint64 // terms in which this broker has made a claim
}

func newClaims(self int32) *claims {
	version := newToken()>>1 + 1 // differs from those before a restart, and is never 0
	return &claims{
		self:        self,
		full:        map[int32]bool{},
		tables:      map[int32]map[GroupID]Leadership{self: {}},
		version:     version,
		recentSince: version,
	}
}

// publish sets this broker's claim on a group, or withdraws it if l.Term is 0.
func (c *claims) publish(group GroupID, l Leadership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.Node = c.self; l.Term == 0 {
		delete(c.tables[c.self], group)
	} else {
		if c.tables[c.self][group].Term != l.Term {
			c.won.Add(1)
		}
		c.tables[c.self][group] = l
	}
	c.version++
	c.recent[c.version%recentClaims] = group
	c.recentSince = max(c.recentSince+recentClaims, c.version) - recentClaims
	c.changed.Fire()
	c.anyChanged.Fire()
}

func (c *claims) publishFull(full bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setFull(c.self, full)
	c.version++
	c.recentSince = c.version
	c.changed.Fire()
}

// setFull needs mu.
func (c *claims) setFull(node int32, full bool) {
	if delete(c.full, node); full {
		c.full[node] = true
	}
	c.anyFull.Store(len(c.full) > 0)
}

func (c *claims) isFull(node int32) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.full[node]
}

func (c *claims) forget(node int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tables, node)
}
