package txnapi_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestOnlyCommittedRecordsAreRead(t *testing.T) {
	inBothProtocols(t, func(s *session) {
		var committed []string
		for i := range 12 { // back to back, so each begins while the last is being marked
			s.write(fmt.Sprint(i))
			if s.wantCommitted(committed...); i%3 > 0 {
				committed = append(committed, fmt.Sprint(i))
			}
			s.want(s.end(i%3 > 0), nil)
		}
		s.awaitState("CompleteCommit")
		s.wantCommitted(committed...)
		if all := values(wiretest.Ask[*kmsg.FetchResponse](s.conn, s.fetchRequest(0, 0)), kgo.ReadUncommitted()); len(all) != 12 {
			s.Fatalf("read_uncommitted gave %q", all)
		}
	})
}

func TestOpenTransactionHoldsReadersBack(t *testing.T) {
	s := newSession(t, true)
	s.write("open")
	const latest, maxTime = -1, -3
	got := []int64{s.offset(latest, 0), s.offset(latest, 1), s.offset(5, 0), s.offset(5, 1), s.offset(maxTime, 1)}
	if !slices.Equal(got, []int64{1, 0, 0, -1, -1}) {
		t.Fatalf("ListOffsets gave %v", got)
	}
	poll, reader := s.fetchRequest(0, 1), wiretest.Dial(t, addrs[0])
	poll.MinBytes, poll.MaxWaitMillis = 1, 60_000
	reader.Send(poll)
	s.write("more")
	s.want(s.end(true), nil)
	if got := values(wiretest.Receive[*kmsg.FetchResponse](reader, poll), kgo.ReadCommitted()); len(got) != 2 {
		t.Fatalf("the long poll returned %q", got)
	}
}

func TestNewProducerFencesTheOld(t *testing.T) {
	inBothProtocols(t, func(s *session) {
		s.write("zombie's")
		zombie := *s
		s.start(60_000)
		if s.offset(-1, 1) != 2 {
			s.Fatal("InitProducerId returned before the abort was written")
		}
		s.want(zombie.produce(s.version(9, 12), zombie.batch("late"))[0].ErrorCode, kerr.InvalidProducerEpoch)
		s.want(zombie.add(1, s.name, 0)[0], kerr.InvalidProducerEpoch)
		s.want(zombie.add(2, s.name, 0)[0], kerr.ProducerFenced)
		s.want(zombie.end(true), kerr.ProducerFenced)
		s.want(zombie.init(3, zombie.ID, zombie.Epoch, 1000), kerr.InvalidProducerEpoch)
		s.want(zombie.init(4, zombie.ID, zombie.Epoch, 1000), kerr.ProducerFenced)
		s.write("successor's")
		s.want(s.end(true), nil)
		s.awaitState("CompleteCommit")
		s.wantCommitted("successor's")
	})
}

func TestTimeoutAbortsAndTheProducerRecovers(t *testing.T) {
	inBothProtocols(t, func(s *session) {
		s.start(1000)
		s.write("slow")
		s.awaitState("CompleteAbort")
		s.want(s.end(true), kerr.ProducerFenced)
		s.want(s.init(4, s.ID, s.Epoch, 60_000), nil)
		s.write("quick")
		s.want(s.end(true), nil)
		s.awaitState("CompleteCommit")
		s.wantCommitted("quick")
	})
}

func TestLateRequestsCannotTouchTheNextTransaction(t *testing.T) {
	s := newSession(t, true)
	s.write("aborted")
	late := *s
	s.want(s.end(false), nil)
	s.write("committed")
	s.want(late.end(false), kerr.ProducerFenced)
	s.want(late.produce(12, late.batch("late"))[0].ErrorCode, kerr.InvalidProducerEpoch)
	s.want(s.end(true), nil)
	s.awaitState("CompleteCommit")
	s.wantCommitted("committed")
}

func TestWriteOutsideATransactionIsRefused(t *testing.T) {
	s := newSession(t, false)
	s.write("first")
	s.want(s.end(true), nil)
	s.awaitState("CompleteCommit")
	s.want(s.produce(10, s.batch("late"))[0].ErrorCode, kerr.InvalidTxnState)
	s.want(s.produce(11, s.batch("late"))[0].ErrorCode, kerr.TransactionAbortable)

	stranger := *s
	stranger.ID += 1 << 40
	s.want(stranger.produce(12, stranger.batch("astray"))[0].ErrorCode, kerr.InvalidProducerIDMapping)
	s.want(s.produce(12, s.batch("own"), stranger.batch("smuggled"))[1].ErrorCode, kerr.InvalidRecord)
}

func TestPartitionsAreAddedAllOrNone(t *testing.T) {
	s := newSession(t, false)
	codes := s.add(3, s.name, 0, 2)
	s.want(codes[0], kerr.OperationNotAttempted)
	s.want(codes[1], kerr.UnknownTopicOrPartition)
	s.want(s.add(3, "__consumer_offsets", 0)[0], kerr.TopicAuthorizationFailed)
	s.want(s.end(true), kerr.InvalidTxnState)
}

func TestTopicMadeAgainGetsNoMarker(t *testing.T) {
	s := newSession(t, true)
	s.write("gone")
	if _, err := kadm.NewClient(brokertest.Client(t, addrs)).DeleteTopic(t.Context(), s.name); err != nil {
		t.Fatal(err)
	}
	brokertest.CreateTopic(t, addrs, s.name, 2, nil)
	s.want(s.end(true), nil)
	s.awaitState("CompleteCommit")
	if end := s.offset(-1, 0); end != 0 {
		t.Fatalf("the new topic ends at %d", end)
	}
}

func TestOffsetsFollowTheTransaction(t *testing.T) {
	inBothProtocols(t, func(s *session) {
		admin := kadm.NewClient(brokertest.Client(s, addrs))
		for offset, commit := range []bool{true, false} {
			if !s.v2 {
				req := &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: s.name, ProducerID: s.ID, ProducerEpoch: s.Epoch, Group: s.name}
				s.want(wiretest.Ask[*kmsg.AddOffsetsToTxnResponse](s.conn, req).ErrorCode, nil)
			}
			s.want(wiretest.Ask[*kmsg.TxnOffsetCommitResponse](s.conn, &kmsg.TxnOffsetCommitRequest{
				Version: s.version(3, 5), TransactionalID: s.name, ProducerID: s.ID, ProducerEpoch: s.Epoch, Group: s.name, Generation: -1,
				Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(offset + 5)}}}},
			}).Topics[0].Partitions[0].ErrorCode, nil)
			s.want(s.end(commit), nil)
		}
		s.awaitState("CompleteAbort")
		if offsets, err := admin.FetchOffsets(s.Context(), s.name); err != nil || offsets[s.name][0].At != 5 {
			s.Fatalf("the group has %+v, %v", offsets, err)
		}
	})
}

func TestAdminRequests(t *testing.T) {
	s := newSession(t, true)
	s.write("open")
	if d := s.describe(); d.State != "Ongoing" || d.ProducerID != s.ID || d.TimeoutMillis != 60_000 || d.StartTimestamp <= 0 ||
		len(d.Topics) != 1 || !slices.Equal(d.Topics[0].Partitions, []int32{0, 1}) {
		t.Errorf("DescribeTransactions gave %+v", d)
	}
	unknown := *s
	unknown.name = "unknown"
	s.want(unknown.describe().ErrorCode, kerr.TransactionalIDNotFound)

	active := wiretest.Ask[*kmsg.DescribeProducersResponse](s.conn, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.name, Partitions: []int32{1}}},
	}).Topics[0].Partitions[0].ActiveProducers
	if len(active) != 1 || active[0].ProducerID != s.ID || active[0].CurrentTxnStartOffset != 0 {
		t.Errorf("DescribeProducers gave %+v", active)
	}

	type list = kmsg.ListTransactionsRequest
	for i, test := range []struct {
		req    list
		listed bool
	}{
		{list{}, true},
		{list{StateFilters: []string{"Ongoing"}, ProducerIDFilters: []int64{1 << 40, s.ID}}, true},
		{list{StateFilters: []string{"Empty", "nonsense"}}, false},
		{list{ProducerIDFilters: []int64{1 << 40}}, false},
		{list{Version: 1, DurationFilterMillis: 1 << 30}, false},
		{list{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new(s.name[:9] + ".*?")}, true},
		{list{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new(s.name[:9])}, false},
	} {
		resp := wiretest.Ask[*kmsg.ListTransactionsResponse](s.conn, &test.req)
		listed := slices.ContainsFunc(resp.TransactionStates, func(l kmsg.ListTransactionsResponseTransactionState) bool { return l.TransactionalID == s.name })
		if s.want(resp.ErrorCode, nil); listed != test.listed || len(resp.UnknownStateFilters) != len(test.req.StateFilters)/2 {
			t.Errorf("filter %d gave %+v", i, resp)
		}
	}
	s.want(wiretest.Ask[*kmsg.ListTransactionsResponse](s.conn, &list{Version: 2, TransactionalIDPattern: new("(")}).ErrorCode, kerr.InvalidRegularExpression)

	features := wiretest.Ask[*kmsg.ApiVersionsResponse](s.conn, &kmsg.ApiVersionsRequest{Version: 3}).FinalizedFeatures
	if !slices.ContainsFunc(features, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel == 2
	}) {
		t.Errorf("the features are %+v", features)
	}
}
