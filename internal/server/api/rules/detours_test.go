package rules_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

var denied = kerr.TopicAuthorizationFailed

func about(topic string, key kmsg.Key, version int16) kmsg.Request {
	return names{topic: topic}.request(key, version)
}

func autoCreate(topic string) kmsg.Request {
	return &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
}

func (s *site) exists(topic string) bool {
	all := wiretest.Ask[*kmsg.MetadataResponse](s.admin, &kmsg.MetadataRequest{Version: 12})
	return slices.ContainsFunc(all.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == topic })
}

func TestAutoCreationNeedsCreate(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	c := s.user("maker", allow(access.Topic, "auto-*", write))
	s.expect(c, about("auto-a", kmsg.Metadata, 12), kerr.UnknownTopicOrPartition)
	s.expect(c, autoCreate("auto-a"), denied)
	s.expect(c, about("auto-a", kmsg.Metadata, 1), denied)
	s.expect(c, autoCreate(delaymsg.Staging("auto-a")), denied)
	if s.exists("auto-a") {
		t.Fatal("the topic was created")
	}
	s.grant("maker", allow(access.Topic, "auto-a", access.Create))
	s.retryUntilOK(c, autoCreate("auto-a"))
	s.grant("maker", allow(access.Cluster, access.ClusterName, access.Create))
	s.retryUntilOK(c, autoCreate("auto-b"))
}

func TestAStagingTopicHasTheACLsOfItsTarget(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("later")
	staging := delaymsg.Staging("later")
	reader, writer := s.user("later-reader", allow(access.Topic, "later", read)), s.user("later-writer", allow(access.Topic, "later", write))
	everywhereElse := slices.Concat(allow(access.Topic, "_*", access.All), allow(access.Topic, "*", access.All), allow(access.Topic, "later", access.All))
	everywhereElse[2].Deny = true
	outsider := s.user("later-outsider", everywhereElse)

	s.expect(outsider, autoCreate(staging), denied)
	s.expect(reader, autoCreate(staging), denied)
	if s.exists(staging) {
		t.Fatal("the staging topic was created for users who cannot write to it")
	}
	delayed := &kgo.Record{Topic: staging, Value: []byte("embargoed"), Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("9000000")}}}
	s.must(s.client("later-writer").ProduceSync(t.Context(), delayed).FirstErr())

	for _, c := range []*wiretest.Conn{outsider, reader} { // a cancel is a write too
		s.expect(c, about(staging, kmsg.Produce, 9), denied)
	}
	for _, c := range []*wiretest.Conn{outsider, reader, writer} {
		s.expect(c, about(staging, kmsg.Fetch, 12), denied)
	}
	s.grant("later-writer", allow(access.Topic, "later", read))
	if !mentions(s.expect(writer, about(staging, kmsg.Fetch, 12), nil), "embargoed") {
		t.Error("a user who may read and write does not see the staged record")
	}
}

func TestNotEvenAdminWritesToTheCoordinatorsTopics(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	for _, name := range []string{controller.GroupsTopic, controller.TransactionsTopic, controller.QueuesTopic} {
		n := names{topic: name, transaction: "internal", topicID: s.retryUntilOK(s.admin, autoCreate(name)).(*kmsg.MetadataResponse).Topics[0].TopicID}
		s.expect(s.admin, n.request(kmsg.Produce, 9), kerr.InvalidTopicException)
		s.expect(s.admin, n.request(kmsg.Produce, 13), kerr.InvalidTopicException)
		s.expect(s.admin, n.request(kmsg.DeleteRecords, 2), kerr.InvalidTopicException)
		s.expect(s.admin, n.request(kmsg.AddPartitionsToTxn, 3), denied)
	}
}

func TestOneRefusedTopicLeavesTheRestOfARequest(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("part-open")
	s.topic("part-shut")
	c := s.user("part", allow(access.Topic, "part-open", read, write), allow(access.Group, "part", read))
	open, shut := names{topic: "part-open", group: "part"}, names{topic: "part-shut", group: "part"}

	produce := shut.request(kmsg.Produce, 9).(*kmsg.ProduceRequest)
	produce.Topics = append(produce.Topics, open.request(kmsg.Produce, 9).(*kmsg.ProduceRequest).Topics...)
	s.expect(c, produce, denied)
	if !mentions(ask(s.admin, open.request(kmsg.Fetch, 12)), "intrusion") || mentions(ask(s.admin, shut.request(kmsg.Fetch, 12)), "intrusion") {
		t.Error("the record is not in the open topic alone")
	}

	commit := shut.request(kmsg.OffsetCommit, 8).(*kmsg.OffsetCommitRequest)
	commit.MemberID, commit.Topics = "", append(commit.Topics, open.request(kmsg.OffsetCommit, 8).(*kmsg.OffsetCommitRequest).Topics...)
	all := &kmsg.OffsetFetchRequest{Version: 7, Group: "part"}
	s.retryUntilOK(s.admin, all)
	s.expect(c, commit, denied)
	if stored := ask(s.admin, all); !mentions(stored, "part-open") || mentions(stored, "part-shut") {
		t.Errorf("the group has %+v", stored)
	}
	s.expect(s.admin, commit, nil)
	for _, listing := range []kmsg.Request{all, &kmsg.MetadataRequest{Version: 12}, &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100}} {
		if seen := s.expect(c, listing, nil); !mentions(seen, "part-open") || mentions(seen, "part-shut") {
			t.Errorf("the user sees %+v", seen)
		}
	}
}

func TestDeletingAThrottleNeedsTheRightToAlter(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	c := s.user("unthrottler")
	for kind, want := range map[kmsg.ConfigResourceType]*kerr.Error{
		kmsg.ConfigResourceTypeTopic: denied, kmsg.ConfigResourceTypeGroupConfig: kerr.GroupAuthorizationFailed, kmsg.ConfigResourceTypeBroker: kerr.ClusterAuthorizationFailed,
	} {
		s.expect(c, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kind, ResourceName: "1",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "leader.replication.throttled.rate", Op: kmsg.IncrementalAlterConfigOpDelete}},
		}}}, want)
	}
}

func TestAuthorizedOperationsAreReported(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("reported")
	c := s.user("reported", allow(access.Topic, "reported", write), allow(access.Cluster, access.ClusterName, access.AlterConfigs))
	resp := wiretest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 10, IncludeClusterAuthorizedOperations: true, IncludeTopicAuthorizedOperations: true})
	described := wiretest.Ask[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: true})
	const configs = 1<<access.AlterConfigs | 1<<access.DescribeConfigs
	got := []int32{resp.Topics[0].AuthorizedOperations, resp.AuthorizedOperations, described.ClusterAuthorizedOperations}
	if want := []int32{1<<write | 1<<describe, configs, configs}; !slices.Equal(got, want) {
		t.Errorf("got %b, want %b", got, want)
	}
}

func TestARightIsLostEvenDuringALongPoll(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("polled")
	c := s.user("poller", allow(access.Topic, "polled", read))
	fetch := about("polled", kmsg.Fetch, 12).(*kmsg.FetchRequest)
	fetch.MinBytes, fetch.MaxWaitMillis = 1, 30_000
	c.Send(new(kmsg.ApiVersionsRequest), fetch)
	c.ReceiveBody(new(kmsg.ApiVersionsRequest))
	s.revoke("poller", "")
	s.expect(s.admin, about("polled", kmsg.Produce, 9), nil)
	if resp := wiretest.Receive[kmsg.Response](c, fetch); mentions(resp, "intrusion") || !slices.Contains(errorsIn(resp), denied) {
		t.Errorf("the fetch gave %+v", resp)
	}
}

func TestAPatternMatchesOnlyVisibleTopics(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	mine, theirs := s.topic("pattern-mine"), s.topic("pattern-theirs")
	c := s.user("matcher", allow(access.Topic, "pattern-mine", read), allow(access.Group, "pattern", read))
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "pattern", MemberID: "m", RebalanceTimeoutMillis: 60_000,
		SubscribedTopicRegex: new("pattern-.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	beat := func() (assigned [][16]byte) {
		resp := s.retryUntilOK(c, req).(*kmsg.ConsumerGroupHeartbeatResponse)
		req.MemberEpoch, req.Topics = resp.MemberEpoch, req.Topics[:0]
		for _, t := range resp.Assignment.Topics {
			req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
			assigned = append(assigned, t.TopicID)
		}
		return assigned
	}
	if got := beat(); !slices.Equal(got, [][16]byte{mine}) {
		t.Fatalf("the member got %x, want only %x", got, mine)
	}
	s.grant("matcher", allow(access.Topic, "pattern-theirs", read))
	wait.For(t, "both topics", func() bool { return len(beat()) == 2 })
	s.revoke("matcher", "pattern-mine")
	wait.For(t, "the other topic alone", func() bool { return slices.Equal(beat(), [][16]byte{theirs}) })

	onlooker := s.user("onlooker", allow(access.Group, "pattern", describe))
	if resp := s.expect(onlooker, names{group: "pattern"}.request(kmsg.ConsumerGroupDescribe, 1), denied); mentions(resp, "pattern-") {
		t.Errorf("the group's description gives its topics away: %+v", resp)
	}
}

func TestAProducerIDServesOnlyItsOwner(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.topic("common")
	owner := s.user("id-owner", allow(access.Topic, "common", write), allow(access.TransactionalID, "owners", write))
	other := s.user("id-other", allow(access.Topic, "common", write), allow(access.TransactionalID, "others", write))
	under := func(id int64, epoch int16, transactionalID *string) kmsg.Request {
		req := about("common", kmsg.Produce, 9).(*kmsg.ProduceRequest)
		req.TransactionID, req.Topics[0].Partitions[0].Records = transactionalID, batchOf(batch.Producer{ID: id, Epoch: epoch}, "v")
		return req
	}
	idempotent := s.retryUntilOK(owner, kmsg.NewPtrInitProducerIDRequest()).(*kmsg.InitProducerIDResponse).ProducerID
	s.expect(other, under(idempotent, 5, nil), kerr.ClusterAuthorizationFailed)
	s.expect(owner, under(idempotent, 0, nil), nil)

	producer := s.client("id-owner", kgo.TransactionalID("owners"))
	s.must(producer.BeginTransaction())
	sent, err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: "common"}).First()
	s.must(err)
	s.expect(other, under(sent.ProducerID, sent.ProducerEpoch, nil), kerr.ClusterAuthorizationFailed)
	for _, id := range []string{"others", "owners"} {
		s.expect(other, under(sent.ProducerID, sent.ProducerEpoch, &id), kerr.TransactionalIDAuthorizationFailed)
	}
	s.must(producer.EndTransaction(t.Context(), kgo.TryCommit))

	// A transactional id passes to any user with the right to it.
	s.grant("id-other", allow(access.TransactionalID, "owners", write))
	heir := s.client("id-other", kgo.TransactionalID("owners"))
	s.must(heir.BeginTransaction())
	s.must(heir.ProduceSync(t.Context(), &kgo.Record{Topic: "common"}).FirstErr())
}
