package groupapi_test

import (
	"net"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestTxnOffsetCommit(t *testing.T) {
	eachVersion(t, kmsg.TxnOffsetCommit, func(t *testing.T, version int16, g *rawGroup) {
		id := fresh()
		var producer *kmsg.InitProducerIDResponse
		begin := func() {
			wait.For(t, "a producer id", func() bool {
				req := kmsg.NewPtrInitProducerIDRequest()
				req.TransactionalID, req.TransactionTimeoutMillis = &id, 60_000
				var err error
				producer, err = req.RequestWith(t.Context(), brokertest.Client(t, shared.Addrs()))
				return err == nil && producer.ErrorCode == 0
			})
		}
		begin()
		coordinator := ask[*kmsg.FindCoordinatorResponse](t, g.addr, 3, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: id})
		addr := net.JoinHostPort(coordinator.Host, strconv.Itoa(int(coordinator.Port)))
		topicID := ask[*kmsg.MetadataResponse](t, g.addr, 13, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("a")}}}).Topics[0].TopicID
		req := &kmsg.TxnOffsetCommitRequest{
			TransactionalID: id, Group: g.id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "a", TopicID: topicID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: -1}}}},
		}
		stage := func() (code int16) {
			wait.For(t, "an answer", func() bool {
				code = ask[*kmsg.TxnOffsetCommitResponse](t, g.addr, version, req).Topics[0].Partitions[0].ErrorCode
				return code != kerr.CoordinatorLoadInProgress.Code
			})
			return code
		}
		stability := func() int16 {
			fetch := &kmsg.OffsetFetchRequest{Group: g.id, RequireStable: true}
			return ask[*kmsg.OffsetFetchResponse](t, g.addr, 7, fetch).Topics[0].Partitions[0].ErrorCode
		}
		if version < 5 {
			equal(t, "refused outside a transaction", stage() != 0, true)
			add := &kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch, Group: g.id}
			expect(t, "adding the group", ask[*kmsg.AddOffsetsToTxnResponse](t, addr, 3, add).ErrorCode, nil)
		}
		noGroup := kerr.IllegalGeneration
		if version >= 6 {
			req.Topics[0].TopicID = [16]byte{1}
			expect(t, "an unknown topic id", stage(), kerr.UnknownTopicID)
			req.Topics[0].TopicID, noGroup = topicID, kerr.GroupIDNotFound
		}
		if version >= 3 {
			req.Generation = 1
			expect(t, "a member of no group", stage(), noGroup)
			req.Generation = -1
		}
		expect(t, "staging", stage(), nil)
		expect(t, "a stable fetch", stability(), kerr.UnstableOffsetCommit)
		equal(t, "offsets before the end", g.offsets(), "[]")

		end := &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch, Commit: true}
		expect(t, "committing", ask[*kmsg.EndTxnResponse](t, addr, min(version, 5), end).ErrorCode, nil)
		wait.For(t, "the marker", func() bool { return stability() == 0 })
		equal(t, "offsets", g.offsets(), "[a/0=7@-1:]")
		begin()
		expect(t, "a replaced producer", stage(), kerr.InvalidProducerEpoch)
	})
}

func TestAStaleMemberEpochInATransaction(t *testing.T) {
	t.Parallel()
	useShared(t)
	g := locate(t, shared, fresh())
	g.consumerBeat(1, g.consumerJoin("x"), nil)
	id := fresh()
	producer, epoch, err := brokertest.Client(t, shared.Addrs(), kgo.TransactionalID(id)).ProducerID(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	topicID := ask[*kmsg.MetadataResponse](t, g.addr, 13, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("a")}}}).Topics[0].TopicID
	req := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: id, Group: g.id, ProducerID: producer, ProducerEpoch: epoch, MemberID: "x", Generation: 2,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "a", TopicID: topicID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}}},
	}
	for version, want := range map[int16]*kerr.Error{5: kerr.IllegalGeneration, 6: kerr.StaleMemberEpoch} {
		var code int16
		wait.For(t, "an answer", func() bool {
			code = ask[*kmsg.TxnOffsetCommitResponse](t, g.addr, version, req).Topics[0].Partitions[0].ErrorCode
			return code != kerr.CoordinatorLoadInProgress.Code
		})
		expect(t, "staging", code, want)
	}
}
