package group

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// ManagedHeartbeat answers a member of a consumer or share group, once every change that the reply
// depends on is committed.
func (c *Coordinator) ManagedHeartbeat(ctx context.Context, kind managed.Kind, group string, r managed.Request) (reply managed.Reply, err error) {
	defer func() { c.logRefusal(group, err) }()
	if group == "" {
		return reply, kafkaerr.New(kerr.InvalidRequest, "the group id is empty")
	}
	if err := r.Check(kind); err != nil {
		return reply, err
	}
	r.ClientID = clipClientID(r.ClientID)
	r.Pooled = kind == managed.Share && c.cfg.Ranks != nil && c.cfg.Ranks(group)
	l, err := c.lock(group)
	if err != nil {
		return reply, err
	}
	if err = cmp.Or(l.checkMetadata(), l.CheckBacklog()); err == nil {
		err = l.checkKind(group, kind, r.Epoch == managed.JoinEpoch)
	}
	if err != nil {
		l.Unlock()
		return reply, err
	}
	g := l.openManaged(group, kind)
	reply, err = g.Heartbeat(time.Now(), r, c.cfg.Catalog(), maxShardMemberBytes-l.memberBytes)
	l.flushManaged(g)
	return reply, cmp.Or(l.unlockAndAwait(ctx, &g.liveState), err)
}

// errWritePending is for a group whose last member has left, while that change has yet to commit.
var errWritePending = kafkaerr.New(kerr.CoordinatorLoadInProgress, "the group's last change is still being stored")

func errNotOfKind(kind managed.Kind) error {
	return kafkaerr.New(kerr.GroupIDNotFound, "there is no %s group of that name", kind)
}

// checkKind checks that a group has the given kind or, with create, that it may get it. A classic
// group is converted if the kind is Consumer.
func (l *leader) checkKind(group string, kind managed.Kind, create bool) error {
	present, old := l.kind(group), l.live[group]
	switch {
	case present == kind:
		return nil
	case !create:
		return errNotOfKind(kind)
	case old != nil && old.State() == classic.Empty && old.writing != nil:
		return errWritePending
	case present == managed.Share:
		return kafkaerr.New(kerr.GroupIDNotFound, "the name belongs to a share group")
	case kind == managed.Share && l.exists(group):
		return kafkaerr.New(kerr.GroupIDNotFound, "the name belongs to a consumer group")
	case old == nil:
		return l.checkRoomFor(group)
	case old.State() != classic.Empty:
		return l.convert(old)
	}
	old.Reset() // it has only ids that were handed out and never used
	l.flush(old)
	if l.live[group] != nil {
		return errWritePending
	}
	return nil
}

// convert turns a classic group with members into a consumer group, which the caller must flush.
// The group must be stable, since only then is it known who owns each partition.
func (l *leader) convert(old *liveGroup) error {
	if old.State() != classic.Stable || old.writing != nil {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the group can change protocol once its rebalance has ended")
	}
	converted, err := managed.Convert(time.Now(), old.Generation(), l.cfg.Catalog())
	if err != nil {
		return err
	}
	l.Logger.Info("group is changing to the consumer protocol", "group", old.id)
	l.charge(&old.liveState, 0)
	old.setTimer(time.Time{}, nil)
	delete(l.live, old.id)
	l.managed[old.id] = &managedGroup{converted, liveState{id: old.id}}
	return nil
}

// serveClassic answers a classic member's request if its group is a live consumer group. In that
// case it returns true and has released the lock, and a non-nil err replaces the answer.
func (l *leader) serveClassic(ctx context.Context, group string, answer func(*managedGroup, managed.Catalog)) (served bool, err error) {
	g := l.managed[group]
	if g == nil || g.Kind() != managed.Consumer {
		return false, nil
	}
	if l.checkMetadata() != nil || l.CheckBacklog() != nil {
		l.Unlock()
		return true, shard.ErrNotCoordinator // the one code that every client retries in all three requests
	}
	answer(g, l.cfg.Catalog())
	l.flushManaged(g)
	return true, l.unlockAndAwait(ctx, &g.liveState)
}

// checkClassic is checkKind for a member of the classic protocol.
func (l *leader) checkClassic(group string) error {
	switch g := l.managed[group]; {
	case l.kind(group) == managed.Share:
		return kafkaerr.New(kerr.InconsistentGroupProtocol, "the name belongs to a share group")
	case g == nil:
		return l.checkRoomFor(group)
	case g.Len() == 0:
		return errWritePending
	}
	return nil
}

// ManagedGroup describes a consumer or share group.
type ManagedGroup struct {
	State    managed.State
	Epoch    int32
	Assignor string
	Members  []managed.Member
}

// DescribeManaged gives GROUP_ID_NOT_FOUND for a group of any other kind.
func (c *Coordinator) DescribeManaged(kind managed.Kind, group string) (ManagedGroup, error) {
	l, err := c.lockMembership(group)
	if err != nil {
		return ManagedGroup{}, err
	}
	defer l.Unlock()
	if err := l.checkKind(group, kind, false); err != nil {
		return ManagedGroup{}, err
	}
	g := l.openManaged(group, kind)
	defer l.flushManaged(g)
	return ManagedGroup{g.State(), g.Epoch(), g.Assignor(), g.Members()}, nil
}

// ShareIncarnation returns the number that distinguishes a share group from earlier and later
// groups of the same name. It is positive, and higher for each later group, so queue state with a
// lower number belongs to a deleted group. The read is linearizable. With create, a group that
// does not exist is created without members.
func (c *Coordinator) ShareIncarnation(ctx context.Context, group string, create bool) (int64, error) {
	l, err := c.lockMembership(group)
	if err != nil {
		return 0, err
	}
	if create && l.kind(group) != managed.Share {
		if err := cmp.Or(l.CheckBacklog(), l.checkKind(group, managed.Share, true)); err != nil {
			l.Unlock()
			return 0, err
		}
		g := l.openManaged(group, managed.Share)
		l.saveChange(g, managed.Change{Kind: managed.Share})
		l.flushManaged(g)
	}
	pending := new(liveState)
	if g := l.managed[group]; g != nil {
		pending = &g.liveState
	}
	if l.unlockAndAwait(ctx, pending) != nil || l.Confirm(ctx) != nil {
		return 0, shard.ErrNotCoordinator
	}
	kind, incarnation := l.store.Kind(group)
	if kind != managed.Share {
		return 0, errNotOfKind(managed.Share)
	}
	return incarnation, nil
}

// RenumberShare makes a share group's incarnation at least to. It needs feature level 2.
func (c *Coordinator) RenumberShare(ctx context.Context, group string, to int64) error {
	return c.write(ctx, group, func(l *leader) (*replication.Proposal, error) {
		return l.Propose(store.Encode(&store.Renumber{Group: group, To: to}))
	})
}

// Catalog returns this broker's present copy of the cluster's topics.
func (c *Coordinator) Catalog() managed.Catalog { return c.cfg.Catalog() }
