package managed_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

// beatClassic is beat for a client of the classic protocol. A heartbeat that is
// refused leads at once to a join and a sync.
func (s *simulation) beatClassic(c *client, loseReply bool) {
	defer s.save()
	who := classic.Identity{MemberID: c.id, InstanceID: c.instance}
	if c.epoch != managed.JoinEpoch && !c.restate {
		err := s.group.ClassicHeartbeat(s.now, who, c.epoch, s)
		if err == nil || loseReply {
			return
		}
		if !errors.Is(err, kerr.RebalanceInProgress) && s.isMember(c) {
			s.t.Fatalf("%+v: %v", c, err)
		}
	}
	if c.obey(); c.eager {
		c.told, c.reading = nil, nil
	}
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.topics}
	for _, topic := range c.reading.ByTopic() {
		subscription.OwnedPartitions = append(subscription.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: s.names[topic.ID], Partitions: topic.Numbers})
	}
	join := classic.JoinRequest{
		Identity: who, NewID: c.id, SessionTimeout: 30 * time.Second, RebalanceTimeout: 20 * time.Second,
		ProtocolType: "consumer", Protocols: []classic.Protocol{{Name: "any", Metadata: subscription.AppendTo(nil)}},
	}
	if !s.isMember(c) {
		c.drop()
		join.MemberID = ""
	}
	joined := s.group.ClassicJoin(s.now, join, s, managed.MaxGroupBytes)
	if c.restate = loseReply || joined.Err != nil; joined.Err != nil {
		s.t.Fatalf("%+v: %v", c, joined.Err)
	}
	if c.restate {
		return
	}
	c.epoch, c.told = joined.Generation, nil
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(s.group.ClassicSync(s.now, classic.SyncRequest{Identity: who, Generation: c.epoch}, s).Assignment); err != nil {
		s.t.Fatalf("%+v: %v", c, err)
	}
	for _, topic := range assignment.Topics {
		for _, number := range topic.Partitions {
			c.told = assign.NewSet(append(c.told, assign.Partition{Topic: s.topics[topic.Topic].ID, Number: number}))
		}
	}
}

func TestConversion(t *testing.T) {
	member := func(id string, owned, assigned []int32, userData string) classic.Member {
		subscription := kmsg.ConsumerMemberMetadata{
			Version: 1, Topics: []string{"a"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: owned}},
		}
		assignment := kmsg.ConsumerMemberAssignment{UserData: []byte(userData), Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a", Partitions: assigned}}}
		m := classic.Member{Protocols: []classic.Protocol{{Name: "p", Metadata: subscription.AppendTo(nil)}}, Assignment: assignment.AppendTo(nil)}
		m.MemberID, m.InstanceID, m.SessionTimeout, m.RebalanceTimeout = id, "i"+id, time.Minute, time.Minute
		return m
	}
	s := script{newWorld(t, managed.Consumer)}
	s.setTopic("a", 2)
	adopt := func(protocolType string, members ...classic.Member) (err error) {
		s.group, err = managed.Convert(s.now, classic.Generation{Number: 7, ProtocolType: protocolType, Protocol: "p", Members: members}, s)
		return err
	}
	for what, err := range map[string]error{
		"not plain consumers": adopt("connect", member("x", nil, nil, "")),
		`assignor "p"`:        adopt("consumer", member("x", nil, nil, "tasks")),
		"share a partition":   adopt("consumer", member("x", nil, []int32{0}, ""), member("y", nil, []int32{0}, "")),
	} {
		if !errors.Is(err, kerr.GroupIDNotFound) || !strings.Contains(err.Error(), what) {
			t.Errorf("%s: got %v", what, err)
		}
	}

	// x is still giving up a1, and has been assigned partitions that do not exist.
	if err := adopt("consumer", member("x", []int32{0, 1}, []int32{-1, 0, 9}, "")); err != nil {
		t.Fatal(err)
	}
	s.play(t, "adoption", `
beat y 0 topics=a       -> 8 []
failover
commit x 7 a0,a1        -> ok
commit x 8 a0           -> ILLEGAL_GENERATION
beat x 7                -> UNKNOWN_MEMBER_ID
beat x2/ix 0 topics=a   -> 8 [a0]
beat y 8                -> 8 [a1]`)
}
