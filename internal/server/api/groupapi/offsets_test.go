package groupapi_test

import (
	"cmp"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestOffsetCommit(t *testing.T) {
	eachVersion(t, kmsg.OffsetCommit, func(t *testing.T, version int16, g *rawGroup) {
		commit := func(addr, member string, generation int32, offset int64) int16 {
			req := g.commitRequest("a", offset)
			req.Topics[0].TopicID = sharedIDs["a"]
			req.MemberID, req.Generation, req.RetentionTimeMillis = member, generation, math.MaxInt64
			req.Topics[0].Partitions = append(req.Topics[0].Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: 1, Metadata: new(strings.Repeat("m", group.MaxOffsetMetadataBytes+1))},
				kmsg.OffsetCommitRequestTopicPartition{Partition: 2},
				kmsg.OffsetCommitRequestTopicPartition{Partition: -1})
			partitions := ask[*kmsg.OffsetCommitResponse](t, addr, version, req).Topics[0].Partitions
			if addr == g.addr {
				expect(t, "long metadata", partitions[1].ErrorCode, kerr.OffsetMetadataTooLarge)
				expect(t, "a partition too high", partitions[2].ErrorCode, kerr.UnknownTopicOrPartition)
				expect(t, "a negative partition", partitions[3].ErrorCode, kerr.UnknownTopicOrPartition)
			}
			return partitions[0].ErrorCode
		}
		epoch := "-1"
		if version >= 6 {
			epoch = "3"
		}
		expect(t, "at another broker", commit(g.other, "", -1, 1), kerr.NotCoordinator)
		noGroup := kerr.IllegalGeneration
		if version >= 9 {
			noGroup = kerr.GroupIDNotFound
		}
		expect(t, "a member of no group", commit(g.addr, "x", 1, 1), noGroup)
		if version >= 10 {
			req := g.commitRequest("", 1)
			req.Topics[0].TopicID = sharedIDs["unknown"]
			expect(t, "an unknown id", ask[*kmsg.OffsetCommitResponse](t, g.addr, version, req).Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicID)
		}
		expect(t, "from outside", commit(g.addr, "", -1, 2), nil)
		expect(t, "a member of an empty group", commit(g.addr, "x", 1, 1), kerr.UnknownMemberID)
		equal(t, "offsets", g.offsets(), "[a/0=2@"+epoch+":note]")

		member := g.stabilize(nil)
		expect(t, "a member", commit(g.addr, member, 1, 3), nil)
		expect(t, "from outside, with a member", commit(g.addr, "", -1, 4), kerr.UnknownMemberID)
		expect(t, "another generation", commit(g.addr, member, 2, 4), kerr.IllegalGeneration)
		equal(t, "offsets", g.offsets(), "[a/0=3@"+epoch+":note]")
	})
}

func TestOffsetFetch(t *testing.T) {
	eachVersion(t, kmsg.OffsetFetch, func(t *testing.T, version int16, g *rawGroup) {
		fetch := func(addr string, topics []kmsg.OffsetFetchRequestTopic) (string, int16) {
			batched := kmsg.OffsetFetchRequestGroup{Group: g.id}
			if topics != nil {
				batched.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
			}
			for _, topic := range topics {
				batched.Topics = append(batched.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, TopicID: sharedIDs[topic.Topic], Partitions: topic.Partitions})
			}
			req := &kmsg.OffsetFetchRequest{Group: g.id, Topics: topics, Groups: []kmsg.OffsetFetchRequestGroup{{Group: overlongID}, batched, batched}}
			resp := ask[*kmsg.OffsetFetchResponse](t, addr, version, req)
			switch version {
			case 1:
				resp.ErrorCode = resp.Topics[0].Partitions[0].ErrorCode
			case 8, 9, 10:
				expect(t, "a long id", resp.Groups[0].ErrorCode, kerr.InvalidGroupID)
				expect(t, "a repeated group", resp.Groups[2].ErrorCode, kerr.InvalidRequest)
				resp.ErrorCode = resp.Groups[1].ErrorCode
				for _, topic := range resp.Groups[1].Topics {
					plain := kmsg.OffsetFetchResponseTopic{Topic: cmp.Or(topic.Topic, sharedName(topic.TopicID))}
					for _, p := range topic.Partitions {
						equal(t, "an unknown id", p.ErrorCode == kerr.UnknownTopicID.Code, topic.TopicID == sharedIDs["unknown"])
						plain.Partitions = append(plain.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
					}
					resp.Topics = append(resp.Topics, plain)
				}
			}
			return listOffsets(resp.Topics), resp.ErrorCode
		}
		check := func(what string, topics []kmsg.OffsetFetchRequestTopic, want string) {
			t.Helper()
			got, code := fetch(g.addr, topics)
			expect(t, what, code, nil)
			if version < 5 {
				want = strings.ReplaceAll(want, "@3", "@-1")
			}
			equal(t, what, got, want)
		}
		some := []kmsg.OffsetFetchRequestTopic{{Topic: "a", Partitions: []int32{0, 1, 0}}, {Topic: "unknown", Partitions: []int32{0}}}
		check("no such group", some, "[a/0=-1@-1: a/1=-1@-1: unknown/0=-1@-1:]")
		g.commit("a", 5)
		g.commit("b", 6)
		check("some", some, "[a/0=5@3:note a/1=-1@-1: unknown/0=-1@-1:]")
		if version >= 2 {
			check("all", nil, "[a/0=5@3:note b/0=6@3:note]")
			check("none", []kmsg.OffsetFetchRequestTopic{}, "[]")
		}
		_, code := fetch(g.other, some)
		expect(t, "at another broker", code, kerr.NotCoordinator)
	})
}

func TestOffsetDelete(t *testing.T) {
	eachVersion(t, kmsg.OffsetDelete, func(t *testing.T, version int16, g *rawGroup) {
		req := &kmsg.OffsetDeleteRequest{Group: g.id}
		for _, topic := range []string{"a", "b", "unknown"} {
			req.Topics = append(req.Topics, kmsg.OffsetDeleteRequestTopic{Topic: topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)})
		}
		remove := func(want *kerr.Error, perTopic ...*kerr.Error) {
			t.Helper()
			resp := ask[*kmsg.OffsetDeleteResponse](t, g.addr, version, req)
			expect(t, "deleting", resp.ErrorCode, want)
			for i, want := range perTopic {
				expect(t, "topic "+resp.Topics[i].Topic, resp.Topics[i].Partitions[0].ErrorCode, want)
			}
		}
		remove(kerr.GroupIDNotFound)
		g.commit("a", 5)
		g.commit("b", 6)
		member := g.stabilize(nil)
		remove(nil, kerr.GroupSubscribedToTopic, nil, kerr.UnknownTopicOrPartition)
		equal(t, "offsets", g.offsets(), "[a/0=5@3:note]")
		g.leave(member)

		join := g.joinRequest("", nil)
		join.Protocols[0].Metadata = []byte("not a subscription")
		member = ask[*kmsg.JoinGroupResponse](t, g.addr, 3, join).MemberID
		remove(nil, kerr.GroupSubscribedToTopic, kerr.GroupSubscribedToTopic)
		g.leave(member)

		join.ProtocolType = "connect"
		member = ask[*kmsg.JoinGroupResponse](t, g.addr, 3, join).MemberID
		remove(kerr.NonEmptyGroup)
		g.leave(member)

		remove(nil, nil, nil)
		equal(t, "offsets", g.offsets(), "[]")
	})
}

func TestATopicMadeAgainHasNoOffsets(t *testing.T) {
	t.Parallel()
	useShared(t)
	topic, g := fresh(), locate(t, shared, fresh())
	brokertest.CreateTopic(t, shared.Addrs(), topic, 1, nil)
	g.commit(topic, 5)
	if _, err := kadm.NewClient(brokertest.Client(t, shared.Addrs())).DeleteTopic(t.Context(), topic); err != nil {
		t.Fatal(err)
	}
	wait.For(t, "the offset to go", func() bool { return g.offsets() == "[]" })
	brokertest.CreateTopic(t, shared.Addrs(), topic, 1, nil)
	equal(t, "offsets in the new topic", g.offsets(), "[]")
	g.commit(topic, 1)
	equal(t, "offsets", g.offsets(), "["+topic+"/0=1@3:note]")
}
