package replication

import (
	"fmt"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
)

// Placement says which brokers should hold a group.
type Placement struct {
	// Epoch grows with each of a group's placements. The initial one has epoch 0.
	Epoch uint64
	// Voters are in order of preference for leadership.
	Voters []int32
	// NonVoters apply every entry, and count for no majority.
	NonVoters []int32
}

// Place tells this broker's replica where its group should be. Whichever replica leads then moves the
// group there, so every broker that holds one must be told, and told again after each Open. A placement no
// newer than the last is ignored. Place never blocks, and returns ErrBusy if the group is not open.
//
// The move is complete when Leadership.CompletedEpoch is p.Epoch. Until the newest placement is complete,
// any broker named since the last completed one may be a voter, and must keep its replica. A broker must
// not delete its replica because of a placement older than one that it has passed to Place.
func (h *Host) Place(group GroupID, p Placement) error {
	if p.Epoch == 0 {
		return nil
	}
	if err := checkMembers(p.Voters, p.NonVoters); err != nil {
		return fmt.Errorf("cannot place group %d: %w", group, err)
	}
	g := h.groups.get(group)
	if g == nil {
		return fmt.Errorf("group %d is not open: %w", group, ErrBusy)
	}
	p.Voters, p.NonVoters = slices.Clone(p.Voters), slices.Clone(p.NonVoters)
	for old := g.placement.Load(); p.Epoch > old.Epoch; old = g.placement.Load() {
		if g.placement.CompareAndSwap(old, &p) {
			g.requestReview()
		}
	}
	return nil
}

// reviewConfiguration starts the next step of a move, and reports whether a move is under way. The leader
// must be serving, which shows that an entry of its own term is committed.
func (t *leaderTerm) reviewConfiguration(now time.Time) (moving bool) {
	r, self := t.r, t.r.host.cfg.ID
	c, want := r.configuration(), r.placement.Load()
	moving = max(want.Epoch, c.Epoch) > c.CompletedEpoch
	switch {
	case !moving && !c.isUnmarkedPair(), c.Index > r.appliedIndex.Load():
	case c.nextToward(*want, self, t.isInSync) != nil:
		r.runJob(&r.moving, now, 0, nil, func() {
			if !t.appendNextConfiguration() {
				notify.Sleep(t.ctx, reviewInterval, nil)
			}
		})
	case c.leaderMustLeave(*want, self):
		r.runJob(&t.balancing, now, rejoinInterval, r.host.supervisor.transferSlots, func() { r.transferLeadership(r.ctx, without(want.Voters, self)) })
	}
	return moving
}

// appendNextConfiguration appends the next step of a move, and reports false if that must wait.
func (t *leaderTerm) appendNextConfiguration() bool {
	t.quorumChange.Lock()
	defer t.quorumChange.Unlock()
	r := t.r
	c, want := r.configuration(), r.placement.Load()
	next := c.nextToward(*want, r.host.cfg.ID, func(node int32) bool {
		if node == r.host.cfg.ID && r.damage.Load() != nil && c.hasVoters(*want) {
			return false // the voters that are to leave may hold the only undamaged replicas
		}
		return t.isInSync(node) && (c.isVoter(node) || t.mayPromote(node, want.Epoch))
	})
	if next == nil || c.Index > r.appliedIndex.Load() {
		return false
	}
	r.proposedConfiguration.Store(next)
	r.raft.changeConfiguration(t, c, next)
	return r.configuration() != c
}

// mayPromote asks a learner whether it is healthy and its broker knows the placement. A broker that does
// not might still delete the replica because of an earlier placement.
func (t *leaderTerm) mayPromote(node int32, epoch uint64) bool {
	s, err := t.r.host.peers.askStatus(t.ctx, node, t.r.cfg.ID)
	f := t.follower(node)
	return err == nil && f != nil && s.Presence == replicaRunning && s.CanLead && s.PlacementEpoch >= epoch && s.Incarnation == f.incarnation.Load()
}

// storeConfiguration writes the entry that Raft has numbered for the proposed configuration. It syncs at
// once, since this replica may become the only voter, and then commits without a reply.
func (r *replica) storeConfiguration(index, term uint64) error {
	end, next := r.store.end(), *r.proposedConfiguration.Load()
	next.Index = index
	data, at := next.encode(nil), end.appendedAt
	if !r.settings.Load().HoldClock {
		at = max(at, r.Now().UnixNano())
	}
	err := r.appendEntries([]log.Entry{{
		Index: index, Term: term, Kind: kindConfiguration, Offset: end.offset, Time: -1,
		AppendedAt: at, Data: data, Sum: log.Checksum(data),
	}})
	if err == nil {
		err = r.makeDurable(index)
	}
	if err != nil {
		return err
	}
	if t := r.leaderTerm.Load(); t != nil {
		t.updateFollowers(&next, end.configuration)
	}
	r.logger.Debug("changing the replicas", "epoch", next.Epoch, "voters", next.voters, "learners", next.learners)
	return nil
}
