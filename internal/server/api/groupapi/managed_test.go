package groupapi_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// consumerJoin subscribes to "a".
func (g *rawGroup) consumerJoin(member string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: g.id, MemberID: member, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{"a"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func (g *rawGroup) consumerBeat(version int16, req *kmsg.ConsumerGroupHeartbeatRequest, want *kerr.Error) *kmsg.ConsumerGroupHeartbeatResponse {
	g.t.Helper()
	resp := ask[*kmsg.ConsumerGroupHeartbeatResponse](g.t, g.addr, version, req)
	expect(g.t, "a heartbeat", resp.ErrorCode, want)
	return resp
}

func TestConsumerGroupHeartbeat(t *testing.T) {
	eachVersion(t, kmsg.ConsumerGroupHeartbeat, func(t *testing.T, version int16, g *rawGroup) {
		join := g.consumerJoin("")
		if version >= 1 {
			g.consumerBeat(version, join, kerr.InvalidRequest)
			join.MemberID, join.SubscribedTopicNames, join.SubscribedTopicRegex = "x", nil, new("[a]")
		}
		expect(t, "at another broker", ask[*kmsg.ConsumerGroupHeartbeatResponse](t, g.other, version, join).ErrorCode, kerr.NotCoordinator)
		beat := &kmsg.ConsumerGroupHeartbeatRequest{Group: g.id, MemberID: "x", MemberEpoch: 1, RebalanceTimeoutMillis: -1}
		g.consumerBeat(version, beat, kerr.GroupIDNotFound)

		joined := g.consumerBeat(version, join, nil)
		topic := joined.Assignment.Topics[0]
		equal(t, "the reply", fmt.Sprint(joined.MemberEpoch, joined.HeartbeatIntervalMillis, topic.Partitions, sharedName(topic.TopicID)), "1 1000 [0 1]a")
		beat.MemberID = *joined.MemberID
		equal(t, "an unchanged assignment", g.consumerBeat(version, beat, nil).Assignment, nil)
		beat.MemberEpoch = -1
		equal(t, "the epoch after leaving", g.consumerBeat(version, beat, nil).MemberEpoch, -1)
		g.consumerBeat(version, beat, kerr.UnknownMemberID)
	})
}

func TestConsumerGroupDescribe(t *testing.T) {
	eachVersion(t, kmsg.ConsumerGroupDescribe, func(t *testing.T, version int16, g *rawGroup) {
		describe := func() kmsg.ConsumerGroupDescribeResponseGroup {
			return ask[*kmsg.ConsumerGroupDescribeResponse](t, g.addr, version, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.id}}).Groups[0]
		}
		g.commit("a", 1)
		expect(t, "a classic group", describe().ErrorCode, kerr.GroupIDNotFound)
		g.consumerBeat(1, g.consumerJoin("x"), nil)
		g.consumerBeat(1, g.consumerJoin("y"), nil)
		got := describe()
		x := got.Members[0]
		equal(t, "the group", fmt.Sprintln(got.State, got.Epoch, got.AssignorName, len(got.Members)), "Reconciling 2 uniform 2\n")
		now, target := x.Assignment.TopicPartitions[0], x.TargetAssignment.TopicPartitions[0]
		equal(t, "a member", fmt.Sprintln(x.MemberID, x.MemberEpoch, x.ClientID, now.Topic, now.Partitions, target.Partitions), "x 1 tester a [0 1] [0]\n")
		equal(t, "as a classic group", g.state(), "Dead")
	})
}

func TestOffsetsAreFencedByMemberEpoch(t *testing.T) {
	t.Parallel()
	useShared(t)
	g := locate(t, shared, fresh())
	g.consumerBeat(1, g.consumerJoin("x"), nil)
	for _, c := range []struct {
		member string
		epoch  int32
		want   *kerr.Error
	}{{"x", 1, nil}, {"x", 2, kerr.StaleMemberEpoch}, {"y", 1, kerr.UnknownMemberID}} {
		commit := g.commitRequest("a", int64(c.epoch))
		commit.MemberID, commit.Generation = c.member, c.epoch
		expect(t, "committing", ask[*kmsg.OffsetCommitResponse](t, g.addr, 9, commit).Topics[0].Partitions[0].ErrorCode, c.want)
		fetch := &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: g.id, MemberID: &c.member, MemberEpoch: c.epoch}}}
		expect(t, "fetching", ask[*kmsg.OffsetFetchResponse](t, g.addr, 9, fetch).Groups[0].ErrorCode, c.want)
		if c.member == "x" {
			expect(t, "an old version", ask[*kmsg.OffsetCommitResponse](t, g.addr, 8, commit).Topics[0].Partitions[0].ErrorCode, kerr.UnsupportedVersion)
		}
	}
	equal(t, "offsets", g.offsets(), "[a/0=1@3:note]")
}

func TestShareGroupMembership(t *testing.T) {
	eachVersion(t, kmsg.ShareGroupHeartbeat, func(t *testing.T, version int16, g *rawGroup) {
		members := []string{"x", "y", "z"}
		beat := func(member string, epoch int32) *kmsg.ShareGroupHeartbeatResponse {
			req := &kmsg.ShareGroupHeartbeatRequest{GroupID: g.id, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: []string{"a"}}
			resp := ask[*kmsg.ShareGroupHeartbeatResponse](t, g.addr, version, req)
			expect(t, "a heartbeat", resp.ErrorCode, nil)
			return resp
		}
		describe := func() kmsg.ShareGroupDescribeResponseGroup {
			return ask[*kmsg.ShareGroupDescribeResponse](t, g.addr, version, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{g.id}}).Groups[0]
		}
		remove := func() int16 {
			return ask[*kmsg.DeleteGroupsResponse](t, g.addr, 2, &kmsg.DeleteGroupsRequest{Groups: []string{g.id}}).Groups[0].ErrorCode
		}
		for i, want := range []string{"[0 1]", "[1]", "[0]"} {
			equal(t, "the assignment", fmt.Sprint(beat(members[i], 0).Assignment.TopicPartitions[0].Partitions), want)
		}
		got := describe()
		equal(t, "the group", fmt.Sprintln(got.GroupState, got.GroupEpoch, got.Members[2].Assignment.TopicPartitions[0].Topic), "Stable 3 a\n")
		listed := ask[*kmsg.ListGroupsResponse](t, g.addr, 5, &kmsg.ListGroupsRequest{TypesFilter: []string{"Share"}}).Groups
		equal(t, "share groups", fmt.Sprintln(len(listed), listed[0].Group == g.id, listed[0].ProtocolType), "1 true share\n")

		expect(t, "deleting with members", remove(), kerr.NonEmptyGroup)
		for _, member := range members {
			beat(member, -1)
		}
		expect(t, "deleting", remove(), nil)
		expect(t, "a deleted group", describe().ErrorCode, kerr.GroupIDNotFound)
	})
}

func TestAPatternMatchesInternalTopicsButNoStagingTopic(t *testing.T) {
	t.Parallel()
	useShared(t)
	topic := fresh()
	brokertest.CreateTopic(t, shared.Addrs(), topic, 1, nil)
	brokertest.CreateTopic(t, shared.Addrs(), delaymsg.Staging(topic), -1, nil)
	g := locate(t, shared, fresh())
	g.commit(delaymsg.Staging(topic), 0) // so the coordinator knows it
	join := g.consumerJoin("x")
	join.SubscribedTopicNames, join.SubscribedTopicRegex = nil, new("__.*|.*"+topic)
	g.consumerBeat(1, join, nil)
	described := ask[*kmsg.ConsumerGroupDescribeResponse](t, g.addr, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.id}})
	var assigned []string
	for _, t := range described.Groups[0].Members[0].Assignment.TopicPartitions {
		assigned = append(assigned, t.Topic)
	}
	want := []string{controller.GroupsTopic, controller.QueuesTopic, controller.TransactionsTopic, topic}
	slices.Sort(assigned)
	slices.Sort(want)
	equal(t, "the topics", fmt.Sprint(assigned), fmt.Sprint(want))
}
