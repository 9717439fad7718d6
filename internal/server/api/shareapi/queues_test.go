package shareapi_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestQueues(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	for name, test := range map[string]struct {
		run      func(*fixture)
		settings []string
	}{
		"locks":        {testLocks, []string{queuemsg.MaxLocks, "3"}},
		"timeouts":     {testTimeouts, []string{queuemsg.Lock, "100", queuemsg.MaxAttempts, "2"}},
		"sessions":     {testSessions, nil},
		"excerpts":     {testExcerpts, nil},
		"order":        {testOrder, []string{queuemsg.Order, "key"}},
		"transactions": {testTransactions, []string{queuemsg.Isolation, "read_committed"}},
		"delay":        {testDelay, nil},
		"retention":    {testRetention, nil},
		"admin":        {testAdmin, nil},
		"duration":     {testDuration, []string{queuemsg.Start, "by_duration:PT1H"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.run(newFixture(t, cluster, test.settings...))
		})
	}
}

func testLocks(f *fixture) {
	f.produce(f.cl, "abcde")
	a, b := f.join(), f.join()
	a.take("0", "1")
	b.expect("2") // the last lock
	b.ack(kerr.InvalidRecordState, kgo.AckAccept, 1, 2)
	b.ack(nil, kgo.AckRenew, 2)
	b.ack(nil, kgo.AckAccept, 2)
	b.ack(kerr.InvalidRecordState, kgo.AckAccept, 2)
	a.ack(nil, kgo.AckRelease, 0)
	b.expect("0'", "3")
	if start, lag, counts := f.describe(); start != 0 || lag != 4 || counts.InFlight != 3 {
		f.Errorf("start %d, lag %d, %+v", start, lag, counts)
	}
	a.conn.Close()
	b.expect("1'")
}

func testTimeouts(f *fixture) {
	f.produce(f.cl, "a")
	f.join().take("0")
	m := f.join()
	m.take("0'")
	wait.For(f, "the record to die", func() bool { start, _, counts := f.describe(); return start == 1 && counts.Dead == 1 })
	m.ack(kerr.InvalidRecordState, kgo.AckAccept, 0)
}

func testSessions(f *fixture) {
	f.produce(f.cl, "a")
	m := f.join()
	try := func(what string, epoch int32, want error, edit func(*kmsg.ShareFetchRequest)) *kmsg.ShareFetchResponse {
		req := m.request(1, 0)
		req.ShareSessionEpoch = epoch
		if edit != nil {
			edit(req)
		}
		resp := ask[*kmsg.ShareFetchResponse](f, m.leader, req)
		f.code(what, resp.ErrorCode, want)
		return resp
	}
	try("no session", 1, kerr.ShareSessionNotFound, nil)
	try("no member", 0, kerr.InvalidRequest, func(r *kmsg.ShareFetchRequest) { r.MemberID = nil })
	try("a renewal that fetches", 0, kerr.InvalidRequest, func(r *kmsg.ShareFetchRequest) { r.IsRenewAck = true })
	try("opening with acknowledgements", 0, kerr.InvalidRequest, func(r *kmsg.ShareFetchRequest) {
		r.Topics[0].Partitions[0].AcknowledgementBatches = make([]kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch, 1)
	})
	resp := try("opening", 0, nil, func(r *kmsg.ShareFetchRequest) { r.Topics[0].TopicID[0]++ })
	f.code("an unknown topic", resp.Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicID)
	try("a skipped epoch", 2, kerr.InvalidShareSessionEpoch, nil)
	m.epoch = 0
	m.take("0")
	m.epoch = 0 // a new session replaces the old, and its locks
	m.take("0'")
	m.close()
	try("a closed session", m.epoch, kerr.ShareSessionNotFound, nil)

	leader := f.topic().Partitions[0].Leader
	m.leader = m.conn.Broker(int(leader%3 + 1))
	p := try("a follower", 0, nil, nil).Topics[0].Partitions[0]
	if f.code("a follower", p.ErrorCode, kerr.NotLeaderForPartition); p.CurrentLeader.LeaderID != leader {
		f.Errorf("a follower points to %d, want %d", p.CurrentLeader.LeaderID, leader)
	}
}

func testExcerpts(f *fixture) {
	f.produce(f.client(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.ZstdCompression())), strings.Repeat("k", 200))
	m := f.join()
	m.take("0")
	if sent := decode(m.fetch(2, 0)); len(sent) != 2 || sent[0].Offset != 1 {
		f.Errorf("%d records were sent for two", len(sent))
	}
	req := m.request(2, 0)
	req.ShareAcquireMode = 0
	if got := ask[*kmsg.ShareFetchResponse](f, m.leader, req).Topics[0].Partitions[0].AcquiredRecords; got[0].LastOffset != 199 {
		f.Errorf("the batch-optimized mode took %+v", got)
	}
}

func testOrder(f *fixture) {
	f.produce(f.cl, "aabab")
	m := f.join()
	m.expect("0", "2")
	m.ack(nil, kgo.AckRelease, 0)
	m.ack(nil, kgo.AckAccept, 2)
	m.expect("0'", "4")
	m.ack(nil, kgo.AckReject, 0)
	m.expect("1")
}

func testTransactions(f *fixture) {
	txn := f.client(kgo.TransactionalID(f.name))
	write := func() { f.must(txn.BeginTransaction()); f.produce(txn, "a") }
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		write()
		f.must(txn.EndTransaction(f.ctx, end))
	}
	write()
	f.produce(f.cl, "b")
	m := f.join()
	m.expect("2")
	f.must(txn.EndTransaction(f.ctx, kgo.TryCommit))
	m.expect("6", "7")
	m.ack(nil, kgo.AckAccept, 2, 6, 7)
	if start, lag, _ := f.describe(); start != 9 || lag != 0 {
		f.Errorf("markers left start %d and lag %d", start, lag)
	}
}

func testDelay(f *fixture) {
	p, err := producer.New(f.ctx, producer.Config{Brokers: f.cluster.Addrs()})
	f.must(err)
	defer func() { f.must(p.Close()) }()
	const delay = 300 * time.Millisecond
	began := time.Now()
	_, err = p.Send(f.ctx, producer.Message{Topic: f.name, Value: []byte("later"), Delay: delay})
	f.must(err)
	if f.join().take("0"); time.Since(began) < delay {
		f.Error("the record was early")
	}
}

func testRetention(f *fixture) {
	f.produce(f.cl, "abcde")
	m := f.join()
	m.take("0", "1")
	f.deleteRecords(4)
	m.expect("4")
	m.ack(nil, kgo.AckRelease, 0)
	m.ack(nil, kgo.AckAccept, 1)
	m.expect()
	if start, lag, counts := f.describe(); start != 4 || lag != 1 || counts.Lost != 3 {
		f.Errorf("start %d, lag %d, %+v", start, lag, counts)
	}
}

func testDuration(f *fixture) {
	f.must(f.cl.ProduceSync(f.ctx, &kgo.Record{Timestamp: time.Now().Add(-2 * time.Hour)}, &kgo.Record{}).FirstErr())
	f.join().expect("1")
}

func testAdmin(f *fixture) {
	f.produce(f.cl, "abc")
	drain := func(want ...string) {
		f.Helper()
		m := f.join()
		m.expect(want...)
		m.ack(nil, kgo.AckAccept, 2)
		m.ack(nil, kgo.AckRelease, 1) // the session stays, as that of a hung worker would
	}
	drain("0", "1", "2")
	f.code("a seek", f.seek(1).ErrorCode, nil)
	drain("1", "2")

	forget := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: f.name, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: f.name}}}
	f.code("deleting offsets", ask[*kmsg.DeleteShareGroupOffsetsResponse](f, f.cl, forget).Topics[0].ErrorCode, nil)
	drain("0", "1", "2")

	admin := kadm.NewClient(f.cl)
	_, err := admin.DeleteGroup(f.ctx, f.name)
	f.must(err)
	f.createGroup()
	if start, _, _ := f.describe(); start != -1 {
		f.Errorf("a group made again starts at %d", start)
	}
	drain("0", "1", "2")

	beat := &kmsg.ShareGroupHeartbeatRequest{GroupID: f.name, MemberID: "m", SubscribedTopicNames: []string{f.name}}
	f.code("joining", ask[*kmsg.ShareGroupHeartbeatResponse](f, f.cl, beat).ErrorCode, nil)
	f.code("a seek with a member", f.seek(0).ErrorCode, kerr.NonEmptyGroup)

	m := f.join()
	m.expect("1'")
	_, err = admin.DeleteTopic(f.ctx, f.name)
	f.must(err)
	wait.For(f, "the topic to go", func() bool { return m.fetch(1, 0).ErrorCode == kerr.UnknownTopicID.Code })
}

// A restart of every broker keeps scattered acknowledgements, attempts and waits.
func TestRestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, brokertest.Start(t), queuemsg.MaxLocks, "6")
	f.produce(f.cl, "abcdefg")
	m := f.join()
	m.expect("0", "1", "2", "3", "4", "5")
	m.ack(nil, kgo.AckAccept, 1, 3)
	m.ack(nil, kgo.AckRelease, 2)
	f.configure(queuemsg.Backoff, "3600000")
	m.ack(nil, kgo.AckRelease, 0, 4, 5)
	for id := range int32(3) {
		f.must(f.cluster.StopNode(id + 1))
	}
	started := make(chan error)
	for id := range int32(3) {
		go func() { started <- f.cluster.StartNode(f.ctx, id+1) }()
	}
	for range 3 {
		f.must(<-started)
	}
	wait.For(t, "the first replica to lead", func() bool { p := f.topic().Partitions[0]; return p.Leader == p.Replicas[0] })
	f.join().expect("2'", "6")
	if _, lag, counts := f.describe(); lag != 5 || counts.Retrying != 3 {
		t.Errorf("lag %d, %+v", lag, counts)
	}
}
