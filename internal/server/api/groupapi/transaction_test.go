package groupapi_test

import (
	"net"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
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
		req := &kmsg.TxnOffsetCommitRequest{
			TransactionalID: id, Group: g.id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "a", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: -1}}}},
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
		expect(t, "staging", stage(), nil)
		expect(t, "a stable fetch", stability(), kerr.UnstableOffsetCommit)
		equal(t, "offsets before the end", g.offsets(), "[]")

		end := &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch, Commit: true}
		expect(t, "committing", ask[*kmsg.EndTxnResponse](t, addr, version, end).ErrorCode, nil)
		wait.For(t, "the marker", func() bool { return stability() == 0 })
		equal(t, "offsets", g.offsets(), "[a/0=7@-1:]")
		begin()
		expect(t, "a replaced producer", stage(), kerr.InvalidProducerEpoch)
	})
}
