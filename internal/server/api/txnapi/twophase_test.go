package txnapi_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// twoPhaseInit has a timeout of a millisecond, which must not count.
func twoPhaseInit(id *string, keep bool) *txnmsg.InitRequest {
	return &txnmsg.InitRequest{Enable2PC: true, KeepPrepared: keep, InitProducerIDRequest: kmsg.InitProducerIDRequest{
		Version: 6, TransactionalID: id, TransactionTimeoutMillis: 1, ProducerID: -1, ProducerEpoch: -1,
	}}
}

// startTwoPhase makes s a new producer.
func (s *session) startTwoPhase(keep bool) *txnmsg.InitResponse {
	s.Helper()
	resp := wiretest.Ask[*txnmsg.InitResponse](s.conn, twoPhaseInit(&s.name, keep))
	s.want(resp.ErrorCode, nil)
	s.Producer = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
	return resp
}

func TestAKeptTransactionEndsWithItsOffsets(t *testing.T) {
	s := newSession(t, true)
	admin := kadm.NewClient(brokertest.Client(s, addrs))
	for offset, commit := range []bool{true, false} {
		if resp := s.startTwoPhase(true); resp.OngoingID != -1 || resp.OngoingEpoch != -1 {
			s.Fatalf("with nothing open, got %+v", resp)
		}
		s.write("prepared")
		s.want(wiretest.Ask[*kmsg.TxnOffsetCommitResponse](s.conn, &kmsg.TxnOffsetCommitRequest{
			Version: 5, TransactionalID: s.name, ProducerID: s.ID, ProducerEpoch: s.Epoch, Group: s.name, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(offset + 5)}}}},
		}).Topics[0].Partitions[0].ErrorCode, nil)
		writer := *s
		for range 3 {
			crashed := *s
			if resp := s.startTwoPhase(true); resp.OngoingID != writer.ID || resp.OngoingEpoch != writer.Epoch {
				s.Fatalf("%+v was kept as %+v", writer.Producer, resp)
			}
			s.want(crashed.end(!commit), kerr.ProducerFenced)
		}
		if d := s.describe(); d.State != "Ongoing" || d.ProducerEpoch != writer.Epoch || d.TimeoutMillis != math.MaxInt32 {
			s.Fatalf("it is described as %+v", d)
		}
		s.want(s.produce(12, s.batch("added"))[0].ErrorCode, kerr.TransactionAbortable)
		ender := *s
		s.want(s.end(commit), nil)
		s.write("next")
		s.want(ender.end(true), kerr.ProducerFenced) // as a delayed retry would be
		s.want(s.end(false), nil)
	}
	s.awaitState("CompleteAbort")
	s.wantCommitted("prepared")
	if offsets, err := admin.FetchOffsets(s.Context(), s.name); err != nil || offsets[s.name][0].At != 5 {
		s.Fatalf("the group has %+v, %v", offsets, err)
	}
}

func TestAProducerThatDoesNotKeepAborts(t *testing.T) {
	s := newSession(t, true)
	s.startTwoPhase(false)
	s.write("prepared")
	token := txnmsg.Token(s.ID, s.Epoch)
	resp := s.startTwoPhase(false)
	if aborted, _ := txnmsg.ForcedAbort.Get(&resp.UnknownTags); aborted != token || resp.OngoingID != -1 {
		s.Fatalf("after %s, got %+v", token, resp)
	}
	s.write("next")
	s.want(s.end(true), nil)
	s.awaitState("CompleteCommit")
	s.wantCommitted("next")
}

func TestTwoPhaseCommitNeedsAnIDAndFeatureLevel2(t *testing.T) {
	t.Parallel()
	ports, err := node.Guard{}.Bind("127.0.0.1:0", "", "")
	if err != nil {
		t.Fatal(err)
	}
	n, err := node.Start(t.Context(), node.Config{ID: 1, Dir: t.TempDir(), MaxLevel: formats.Level1}, ports)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Halt() })
	c := wiretest.Dial(t, n.Addr())
	for _, test := range []struct {
		id    *string
		code  error
		cause string
	}{{nil, kerr.InvalidRequest, "needs a transactional id"}, {new("id"), kerr.UnsupportedVersion, "finish upgrading"}} {
		resp := wiretest.Ask[*txnmsg.InitResponse](c, twoPhaseInit(test.id, true))
		if err := txnmsg.Error(resp.ErrorCode, &resp.UnknownTags); !errors.Is(err, test.code) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("got %v, want %q", err, test.cause)
		}
	}
	acl := access.ACL{Kind: access.TransactionalID, Name: "id", User: "shop", Host: access.Any, Operation: access.TwoPhaseCommit}
	created := wiretest.Ask[*kmsg.CreateACLsResponse](c, &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{acl.Creation()}})
	if code := created.Results[0].ErrorCode; code != kerr.UnsupportedVersion.Code {
		t.Errorf("its ACL got %v", kerr.ErrorForCode(code))
	}
}
