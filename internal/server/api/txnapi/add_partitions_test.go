package txnapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestAddingAndVerifyingInBatches(t *testing.T) {
	s := newSession(t, false)
	entry := func(id string, epoch int16, verifyOnly bool, partitions ...int32) kmsg.AddPartitionsToTxnRequestTransaction {
		return kmsg.AddPartitionsToTxnRequestTransaction{
			TransactionalID: id, ProducerID: s.ID, ProducerEpoch: epoch, VerifyOnly: verifyOnly,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: s.name, Partitions: partitions}},
		}
	}
	for version, outside := range map[int16]error{4: kerr.InvalidTxnState, 5: kerr.TransactionAbortable} {
		resp := wiretest.Ask[*kmsg.AddPartitionsToTxnResponse](s.conn, &kmsg.AddPartitionsToTxnRequest{
			Version: version, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{
				entry(s.name, s.Epoch, false, 1),
				entry(s.name, s.Epoch, false, 0, 7),
				entry(s.name, s.Epoch, true, 0, 1),
				entry(s.name, s.Epoch+1, true, 1),
				entry("unknown", s.Epoch, true, 1),
			},
		})
		s.want(resp.ErrorCode, nil)
		for i, wants := range [][]error{
			{nil}, {kerr.OperationNotAttempted, kerr.UnknownTopicOrPartition}, {outside, nil}, {kerr.ProducerFenced}, {kerr.InvalidProducerIDMapping},
		} {
			for j, want := range wants {
				s.want(resp.Transactions[i].Topics[0].Partitions[j].ErrorCode, want)
			}
		}
	}
	if got := s.describe().Topics[0].Partitions; len(got) != 1 || got[0] != 1 {
		t.Fatalf("the transaction has partitions %v, want only 1", got)
	}
}
