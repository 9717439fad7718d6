package managed

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Classic is set for a member of a consumer group that speaks the classic
// protocol, as some do during a rolling change. Its generation is its epoch, and
// it is never the leader. It reports what it owns in JoinGroup, hears its
// assignment in SyncGroup, and is told by Heartbeat when to do both again.
type Classic struct {
	Protocol       string // the first that it offered
	SessionTimeout time.Duration
}

func (m *Member) IsClassic() bool { return m.Classic != Classic{} }

const consumerProtocolType = "consumer"

var (
	errGeneration = kafkaerr.New(kerr.IllegalGeneration, "the member is in another generation")
	errNotPlain   = cannotConvert("are not plain consumers")
)

func cannotConvert(reason string) error {
	return kafkaerr.New(kerr.GroupIDNotFound, "the group's classic members %s; stop them all before changing protocol", reason)
}

// Convert returns the consumer group that replaces a stable classic one. Its first Change is the
// whole state.
func Convert(now time.Time, old classic.Generation, catalog Catalog) (*Group, error) {
	if old.ProtocolType != consumerProtocolType {
		return nil, errNotPlain
	}
	whole := Change{Kind: Consumer, Epoch: old.Number}
	taken := map[assign.Partition]bool{}
	var claims []assign.Set
	for _, m := range old.Members {
		var subscription kmsg.ConsumerMemberMetadata
		var assignment kmsg.ConsumerMemberAssignment
		if subscription.ReadFrom(m.Metadata(old.Protocol)) != nil ||
			len(m.Assignment) > 0 && assignment.ReadFrom(m.Assignment) != nil {
			return nil, errNotPlain
		}
		if len(assignment.UserData) > 0 {
			return nil, cannotConvert(fmt.Sprintf("use the assignor %q, which puts user data in assignments", old.Protocol))
		}
		member := Member{Epoch: old.Number, Profile: Profile{
			ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			RebalanceTimeout: m.RebalanceTimeout, Topics: sortedNames(subscription.Topics), Classic: Classic{old.Protocol, m.SessionTimeout},
		}}
		for _, topic := range assignment.Topics {
			member.Target = appendExisting(member.Target, catalog, topic.Topic, topic.Partitions)
		}
		member.Target = assign.NewSet(member.Target)
		for _, p := range member.Target {
			if taken[p] {
				return nil, cannotConvert("share a partition")
			}
			taken[p] = true
			member.Grants = append(member.Grants, Grant{Partition: p, Since: old.Number})
		}
		whole.Members, claims = append(whole.Members, member), append(claims, ownedIn(subscription, catalog))
	}
	// A cooperative assignor gives nobody the partitions that are being revoked.
	for i := range whole.Members {
		m := &whole.Members[i]
		for _, p := range claims[i] {
			if !taken[p] {
				taken[p] = true
				m.Grants = append(m.Grants, Grant{Partition: p, Since: old.Number, Revoking: true})
			}
		}
		slices.SortFunc(m.Grants, compareGrants)
	}
	g := Restore(now, whole)
	for id := range g.members {
		g.unsaved[id] = true
	}
	g.stale = true
	return g, nil
}

func appendExisting(to []assign.Partition, catalog Catalog, name string, numbers []int32) []assign.Partition {
	topic, _ := catalog.Topic(name)
	for _, number := range numbers {
		if number >= 0 && number < topic.Partitions {
			to = append(to, assign.Partition{Topic: topic.ID, Number: number})
		}
	}
	return to
}

// ownedIn is empty for an eager member, which gives up everything before it joins.
func ownedIn(subscription kmsg.ConsumerMemberMetadata, catalog Catalog) assign.Set {
	var owned []assign.Partition
	for _, topic := range subscription.OwnedPartitions {
		owned = appendExisting(owned, catalog, topic.Topic, topic.Partitions)
	}
	return assign.NewSet(owned)
}

// ClassicJoin answers JoinGroup, at once.
func (g *Group) ClassicJoin(now time.Time, join classic.JoinRequest, catalog Catalog, room int) classic.JoinReply {
	r, err := g.translate(join, catalog)
	if err != nil {
		return classic.JoinReply{Err: err}
	}
	if join.MemberID == "" && join.InstanceID == "" && join.RequireID {
		return classic.JoinReply{MemberID: join.NewID, Err: kerr.MemberIDRequired}
	}
	reply, err := g.Heartbeat(now, r, catalog, room)
	if err != nil {
		return classic.JoinReply{Err: err}
	}
	m := g.members[r.MemberID]
	m.syncBy = g.startRebalanceTimeout(now, m)
	return classic.JoinReply{MemberID: r.MemberID, Generation: reply.Epoch, ProtocolType: consumerProtocolType, Protocol: r.classic.Protocol}
}

func (g *Group) translate(join classic.JoinRequest, catalog Catalog) (Request, error) {
	if err := join.CheckLimits(); err != nil {
		return Request{}, err
	}
	var subscription kmsg.ConsumerMemberMetadata
	if join.ProtocolType != consumerProtocolType || len(join.Protocols) == 0 || subscription.ReadFrom(join.Protocols[0].Metadata) != nil {
		return Request{}, kafkaerr.New(kerr.InconsistentGroupProtocol, "only consumers can join a group that uses the consumer protocol")
	}
	if join.RebalanceTimeout <= 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	r := Request{
		MemberID: cmp.Or(join.MemberID, join.NewID), InstanceID: join.InstanceID, ClientID: join.ClientID, ClientHost: join.ClientHost,
		RebalanceTimeout: &join.RebalanceTimeout, Topics: append([]string{}, subscription.Topics...), Owned: new(ownedIn(subscription, catalog)),
		classic: Classic{join.Protocols[0].Name, join.SessionTimeout},
	}
	switch m, err := g.findClassic(join.Identity); {
	case err == nil:
		r.Epoch = m.Epoch
	case join.MemberID == "":
		r.Owned = new(assign.Set)
	case join.InstanceID != "" || len(*r.Owned) > 0 || g.members[join.MemberID] != nil:
		return Request{}, err // any other unknown id is assumed to come from MEMBER_ID_REQUIRED
	}
	return r, r.Check(Consumer)
}

func (g *Group) findClassic(who classic.Identity) (*member, error) {
	m, err := g.find(who.MemberID, who.InstanceID)
	if err == nil && !m.IsClassic() {
		return nil, errUnknownMember
	}
	return m, err
}

// renewClassic finds a member that is in the generation that it claims.
func (g *Group) renewClassic(now time.Time, who classic.Identity, generation int32) (*member, error) {
	m, err := g.findClassic(who)
	if err != nil {
		return nil, err
	}
	if generation != m.Epoch {
		return nil, errGeneration
	}
	g.renew(now, m)
	return m, nil
}

// ClassicSync answers SyncGroup.
func (g *Group) ClassicSync(now time.Time, r classic.SyncRequest, catalog Catalog) classic.SyncReply {
	m, err := g.renewClassic(now, r.Identity, r.Generation)
	if err != nil {
		return classic.SyncReply{Err: err}
	}
	m.syncBy = time.Time{}
	var assignment kmsg.ConsumerMemberAssignment
	for _, topic := range m.Assigned().ByTopic() {
		if name, exists := catalog.TopicName(topic.ID); exists {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: name, Partitions: topic.Numbers})
		}
	}
	return classic.SyncReply{ProtocolType: consumerProtocolType, Protocol: m.Classic.Protocol, Assignment: assignment.AppendTo(nil)}
}

// ClassicHeartbeat answers Heartbeat.
func (g *Group) ClassicHeartbeat(now time.Time, who classic.Identity, generation int32, catalog Catalog) error {
	m, err := g.renewClassic(now, who, generation)
	if err != nil {
		return err
	}
	g.updateTargets(now, catalog)
	if !m.revoking() && slices.ContainsFunc(m.Grants, m.unwanted) {
		g.revoke(now, m)
	}
	if m.Epoch != g.epoch || m.revoking() || slices.ContainsFunc(m.Target, func(p assign.Partition) bool { return !g.owned[p] }) {
		if m.joinBy.IsZero() {
			m.joinBy = g.startRebalanceTimeout(now, m)
		}
		return kafkaerr.New(kerr.RebalanceInProgress, "the member must join again")
	}
	return nil
}
