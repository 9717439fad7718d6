package managed

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Member epochs with a special meaning in a heartbeat.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	AwayEpoch  = -2 // a static member leaves temporarily, and keeps its partitions
)

// Request is a heartbeat. A field that is nil has not changed since the last.
type Request struct {
	MemberID   string
	InstanceID string
	Epoch      int32
	ClientID   string
	ClientHost string

	RackID           *string
	RebalanceTimeout *time.Duration
	Topics           []string
	Pattern          *string
	Assignor         *string
	Owned            *assign.Set // what the member is reading
	Viewer           Viewer      // nil if no topic is hidden from the member
	Pooled           bool        // the group is a queue that ranks its topics

	classic Classic // set if this stands for a JoinGroup
}

// Reply answers a heartbeat.
type Reply struct {
	Epoch      int32
	Interval   time.Duration // until the next heartbeat
	Assignment *assign.Set   // nil if the member knows it
}

// Heartbeat carries out a request that has passed [Request.Check]. The group may
// grow by room bytes. After an error nothing has changed.
func (g *Group) Heartbeat(now time.Time, r Request, catalog Catalog, room int) (Reply, error) {
	if r.Epoch < 0 {
		return Reply{Epoch: r.Epoch}, g.leave(now, r)
	}
	m, err := g.identify(r)
	if err != nil {
		return Reply{}, err
	}
	if m, err = g.admit(m, r, room); err != nil {
		return Reply{}, err
	}
	g.renew(now, m)
	m.joinBy, m.syncBy = time.Time{}, time.Time{}
	g.setViewer(m, r.Viewer)
	g.stale, g.pooled = g.stale || g.pooled != r.Pooled, r.Pooled
	g.updateTargets(now, catalog)
	changed := g.reconcile(now, m, r, catalog)

	reply := Reply{Epoch: m.Epoch, Interval: HeartbeatInterval}
	if !g.reconciled(m) || len(m.Target) == 0 && g.stale {
		reply.Interval = reconcilingInterval
	}
	// After any failure a client sends all its fields again, and must get its whole assignment.
	restated := (r.Topics != nil || r.Pattern != nil) && (r.Owned != nil || g.kind == Share)
	if changed || restated || r.Epoch != m.Epoch || r.Owned != nil && !slices.Equal(*r.Owned, m.Assigned()) {
		reply.Assignment = new(m.Assigned())
	}
	return reply, nil
}

var (
	errUnknownMember = kafkaerr.New(kerr.UnknownMemberID, "the group has no such member")
	errFenced        = kafkaerr.New(kerr.FencedInstanceID, "another member has taken this instance id")
)

func (g *Group) find(memberID, instanceID string) (*member, error) {
	m := g.members[memberID]
	if instanceID != "" {
		m = g.instances[instanceID]
	}
	switch {
	case m == nil:
		return nil, errUnknownMember
	case m.ID != memberID:
		return nil, errFenced
	}
	return m, nil
}

// identify returns the member that sent a heartbeat, or nil for a new one.
func (g *Group) identify(r Request) (*member, error) {
	if r.Epoch == JoinEpoch {
		same, static := g.members[r.MemberID], g.instances[r.InstanceID]
		switch {
		case same != nil && same.InstanceID != r.InstanceID:
			return nil, invalid("the member id is in use with another instance id")
		case same != nil || static == nil || static.Away:
		case !static.IsClassic() && r.classic == (Classic{}): // in the classic protocol, a newcomer fences the holder
			return nil, kafkaerr.New(kerr.UnreleasedInstanceID, "instance id %q belongs to member %q, which has not left", r.InstanceID, static.ID)
		}
		return cmp.Or(same, static), nil
	}
	m, err := g.find(r.MemberID, r.InstanceID)
	if err != nil {
		return nil, err
	}
	if m.IsClassic() && r.classic == (Classic{}) {
		return nil, errUnknownMember
	}
	ungranted := func(p assign.Partition) bool { _, granted := m.grant(p); return !granted }
	missedReply := r.Epoch == m.PreviousEpoch && (r.Owned == nil || !slices.ContainsFunc(*r.Owned, ungranted))
	if m.Away || r.Epoch != m.Epoch && !missedReply {
		return nil, kafkaerr.New(kerr.FencedMemberEpoch, "epoch %d is not the member's; it must give up its partitions and join again", r.Epoch)
	}
	return m, nil
}

// admit updates m with a heartbeat's fields, or adds a new member if m is nil.
func (g *Group) admit(m *member, r Request, room int) (*member, error) {
	var old Profile
	if m != nil {
		old = m.Profile
	}
	profile := r.revise(old)
	resubscribed := m == nil || profile.Pattern != old.Pattern || profile.Assignor != old.Assignor || !slices.Equal(profile.Topics, old.Topics)
	if !resubscribed && r.Epoch != JoinEpoch && profile.RackID == old.RackID && profile.RebalanceTimeout == old.RebalanceTimeout &&
		profile.Classic == old.Classic {
		return m, nil
	}
	if err := g.checkGrowth(m, profile, room); err != nil {
		return nil, err
	}
	g.stale = g.stale || resubscribed
	if m == nil {
		return g.add(Member{Profile: profile}), nil
	}
	g.update(m, func() { m.Profile, m.Away = profile, false })
	return m, nil
}

func (r *Request) revise(p Profile) Profile {
	if r.Epoch == JoinEpoch {
		p = Profile{ID: r.MemberID, InstanceID: r.InstanceID, ClientID: r.ClientID, ClientHost: r.ClientHost}
	}
	if r.Topics != nil {
		p.Topics = sortedNames(r.Topics)
	}
	p.RackID = *cmp.Or(r.RackID, &p.RackID)
	p.RebalanceTimeout = *cmp.Or(r.RebalanceTimeout, &p.RebalanceTimeout)
	p.Pattern = *cmp.Or(r.Pattern, &p.Pattern)
	p.Assignor = *cmp.Or(r.Assignor, &p.Assignor)
	p.Classic = r.classic
	return p
}

func sortedNames(names []string) []string {
	return slices.Clone(slices.Compact(slices.Sorted(slices.Values(names))))
}

func (g *Group) leave(now time.Time, r Request) error {
	m, err := g.find(r.MemberID, r.InstanceID)
	switch {
	case err != nil:
		return err
	case r.Epoch == LeaveEpoch:
		g.expel(m)
	default:
		g.update(m, func() { m.Away = true })
		g.release(m, m.unwanted)
		g.renew(now, m)
	}
	return nil
}

// Remove takes a member out for an operator, who may name a static one by its
// instance id alone.
func (g *Group) Remove(memberID, instanceID string) error {
	if m := g.instances[instanceID]; m != nil && memberID == "" {
		memberID = m.ID
	}
	return g.leave(time.Time{}, Request{MemberID: memberID, InstanceID: instanceID, Epoch: LeaveEpoch})
}
