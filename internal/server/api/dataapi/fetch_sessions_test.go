package dataapi_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// session is a client's side of a fetch session.
type session struct {
	*topic
	version   int16
	id, epoch int32
}

// next returns the session's next request, which names partition i if offsets[i] is not -1.
func (s *session) next(offsets ...int64) *kmsg.FetchRequest {
	req := s.fetchRequest(offsets...)
	req.Version, req.SessionID, req.SessionEpoch = s.version, s.id, s.epoch
	named := slices.DeleteFunc(req.Topics[0].Partitions, func(p kmsg.FetchRequestTopicPartition) bool { return p.FetchOffset == -1 })
	if req.Topics[0].Partitions = named; len(named) == 0 {
		req.Topics = nil
	}
	return req
}

func (s *session) forgetting(partitions ...int32) *kmsg.FetchRequest {
	req := s.next()
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: s.name, TopicID: s.topic.id, Partitions: partitions}}
	return req
}

// want sends req. Each answer reads "partition: start-end, batches" or "partition: error".
func (s *session) want(req *kmsg.FetchRequest, answers ...string) {
	s.t.Helper()
	s.conn.Send(req)
	s.receive(req, answers...)
}

func (s *session) receive(req *kmsg.FetchRequest, answers ...string) {
	s.t.Helper()
	resp := wiretest.Receive[*kmsg.FetchResponse](s.conn, req)
	wantCode(s.t, "the session", resp.ErrorCode, nil)
	if resp.SessionID <= 0 || s.epoch > 0 && resp.SessionID != s.id {
		s.t.Fatalf("session %d was answered as %d", s.id, resp.SessionID)
	}
	s.id, s.epoch = resp.SessionID, s.epoch+1
	var got []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				got = append(got, fmt.Sprintf("%d: %s", p.Partition, kerr.TypedErrorForCode(p.ErrorCode).Message))
			} else {
				got = append(got, fmt.Sprintf("%d: %d-%d, %d", p.Partition, p.LogStartOffset, p.HighWatermark, len(split(s.t, p.RecordBatches))))
			}
		}
	}
	if !slices.Equal(got, answers) {
		s.t.Fatalf("version %d, epoch %d: got %q, want %q", s.version, req.SessionEpoch, got, answers)
	}
}

// wantNoSession expects an answer with neither a session nor partitions.
func (s *session) wantNoSession(what string, req *kmsg.FetchRequest, err error) {
	s.t.Helper()
	resp := wiretest.Ask[*kmsg.FetchResponse](s.conn, req)
	if wantCode(s.t, what, resp.ErrorCode, err); resp.SessionID != 0 || len(resp.Topics) > 0 {
		s.t.Fatalf("%s: got %+v", what, resp)
	}
}

// ledTopic is a topic in the lone cluster whose partitions all have their leader.
func ledTopic(t *testing.T, partitions int) *topic {
	tp := newTopic(t, lone, int32(partitions), nil)
	wait.For(t, "leaders", func() bool {
		answers := tp.fetch(tp.fetchRequest(make([]int64, partitions)...))
		return !slices.ContainsFunc(answers, func(p kmsg.FetchResponseTopicPartition) bool { return p.ErrorCode != 0 })
	})
	return tp
}

func TestSessionSendsOnlyWhatHasChanged(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{7, 12, 13, 17} {
		s := &session{topic: ledTopic(t, 3), version: version}
		s.want(s.next(0, 0), "0: 0-0, 0", "1: 0-0, 0")
		s.want(s.next())

		s.write(1, plain(t, "a"))
		s.want(s.next(), "1: 0-1, 1")
		s.want(s.next(), "1: 0-1, 1") // the offset moves only when the client says so
		s.want(s.next(-1, 1))
		s.want(s.next(-1, -1, 0), "2: 0-0, 0")

		s.want(s.next(9), "0: OFFSET_OUT_OF_RANGE")
		s.want(s.next(), "0: OFFSET_OUT_OF_RANGE")
		s.want(s.next(0), "0: 0-0, 0")

		deletion := &kmsg.DeleteRecordsRequest{TimeoutMillis: forEver, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: s.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: 1, Offset: 1}}},
		}}
		wiretest.Ask[*kmsg.DeleteRecordsResponse](s.conn, deletion)
		s.want(s.next(), "1: 1-1, 0")

		s.write(0, plain(t, "b"))
		s.want(s.forgetting(0, 77))
		s.want(s.next(0), "0: 0-1, 1")
		s.wantNoSession("forgetting all", s.forgetting(0, 1, 2), nil)
		s.wantNoSession("after that", s.next(), kerr.FetchSessionIDNotFound)
	}
}

func TestSessionWaitsOnPartitionsThatItsRequestLeavesOut(t *testing.T) {
	t.Parallel()
	tp := ledTopic(t, 2)
	s := &session{topic: tp.reconnected(), version: 17}
	s.want(s.next(0, 0), "0: 0-0, 0", "1: 0-0, 0")
	poll := waiting(s.next(), time.Minute)
	s.conn.Send(poll)
	tp.write(1, plain(t, "a"))
	s.receive(poll, "1: 0-1, 1")
}

func TestSessionGivesEachPartitionItsTurn(t *testing.T) {
	t.Parallel()
	s := &session{topic: ledTopic(t, 3), version: 17}
	for partition := range int32(3) {
		s.write(partition, plain(t, "a"))
	}
	tight := func(req *kmsg.FetchRequest) *kmsg.FetchRequest { req.MaxBytes = 1; return req }
	s.want(tight(s.next(0, 0, 0)), "0: 0-1, 1", "1: 0-1, 0", "2: 0-1, 0")
	for _, partition := range []int{1, 2, 0, 1} {
		s.want(tight(s.next()), fmt.Sprint(partition, ": 0-1, 1"))
	}
}

func TestSessionErrors(t *testing.T) {
	t.Parallel()
	s := &session{topic: ledTopic(t, 1), version: 13}
	s.want(s.next(0), "0: 0-0, 0")
	s.want(s.next())
	for name, test := range map[string]struct {
		session
		want error
	}{
		"an unknown id":      {session{s.topic, 13, -s.id, 2}, kerr.FetchSessionIDNotFound},
		"no id":              {session{s.topic, 13, 0, 2}, kerr.FetchSessionIDNotFound},
		"a repeated epoch":   {session{s.topic, 13, s.id, 1}, kerr.InvalidFetchSessionEpoch},
		"a skipped epoch":    {session{s.topic, 13, s.id, 3}, kerr.InvalidFetchSessionEpoch},
		"a negative epoch":   {session{s.topic, 13, s.id, -2}, kerr.InvalidFetchSessionEpoch},
		"names, and not ids": {session{s.topic, 12, s.id, 2}, kerr.FetchSessionTopicIDError},
	} {
		s.wantNoSession(name, test.next(9), test.want)
	}
	s.want(s.next()) // none of those has changed it

	old := *s
	s.epoch = 0
	s.want(s.next(0), "0: 0-0, 0")
	s.wantNoSession("a replaced session", old.next(), kerr.FetchSessionIDNotFound)
	closing := s.next()
	closing.SessionEpoch = -1
	s.wantNoSession("closing", closing, nil)
	s.wantNoSession("a closed session", s.next(), kerr.FetchSessionIDNotFound)
}

func TestSessionDoesNotTakeANamesakeForItsTopic(t *testing.T) {
	t.Parallel()
	s := &session{topic: ledTopic(t, 1), version: 13}
	s.want(s.next(0), "0: 0-0, 0")
	deletion := &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: []string{s.name}, TimeoutMillis: forEver}
	wantCode(t, "delete", wiretest.Ask[*kmsg.DeleteTopicsResponse](s.conn, deletion).Topics[0].ErrorCode, nil)
	brokertest.CreateTopic(t, lone.Addrs(), s.name, 1, nil)
	s.write(0, plain(t, "a"))
	s.want(s.next(), "0: UNKNOWN_TOPIC_ID")

	replacing := s.forgetting(0)
	metadata := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &s.name}}}
	s.topic.id = wiretest.Ask[*kmsg.MetadataResponse](s.conn, metadata).Topics[0].TopicID
	replacing.Topics = s.next(0).Topics
	s.want(replacing, "0: 0-1, 1")
}

func TestSessionBelongsToItsUserAndCarriesNoRights(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	brokertest.AddUser(t, addrs, "reader", brokertest.Allow(access.Topic, "orders", access.Read))
	admin := brokertest.Client(t, addrs, brokertest.As(access.Admin), kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := admin.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	login := func(user string) *session {
		conn := wiretest.Dial(t, addrs[0])
		if err := conn.Login(scram.Auth{User: user, Pass: brokertest.Password}.AsSha512Mechanism()); err != nil {
			t.Fatal(err)
		}
		return &session{topic: &topic{t: t, name: "orders", conn: conn}, version: 12}
	}
	s, other := login("reader"), login(access.Admin)
	s.want(s.next(0), "0: 0-1, 1")
	other.id, other.epoch = s.id, s.epoch
	other.wantNoSession("another user", other.next(), kerr.FetchSessionIDNotFound)
	other.epoch = -1
	other.wantNoSession("another user's close", other.next(), nil)
	s.conn = login("reader").conn
	s.want(s.next(), "0: 0-1, 1")

	denial := brokertest.Allow(access.Topic, "orders", access.Read)
	denial[0].Deny = true
	brokertest.Grant(t, admin, "reader", denial)
	s.want(s.next(), "0: TOPIC_AUTHORIZATION_FAILED")
}

// fetchSizes notes the bytes of a client's last fetch and its answer together.
type fetchSizes struct{ last atomic.Int64 }

func (f *fetchSizes) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e kgo.BrokerE2E) {
	if kmsg.Key(key) == kmsg.Fetch && e.Err() == nil {
		f.last.Store(int64(e.BytesWritten + e.BytesRead))
	}
}

func TestFranzGoReadsThroughASession(t *testing.T) {
	t.Parallel()
	const partitions = 20
	tp := ledTopic(t, partitions)
	var sizes fetchSizes
	client := brokertest.Client(t, lone.Addrs(), kgo.ConsumeTopics(tp.name), kgo.FetchMaxWait(20*time.Millisecond), kgo.FetchMaxBytes(200), kgo.WithHooks(&sizes))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for round := range int64(3) {
		for partition := range int32(partitions) {
			tp.write(partition, plain(t, "a"))
		}
		for seen := map[int32]bool{}; len(seen) < partitions; {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				t.Fatal(err)
			}
			for r := range fetches.RecordsAll() {
				if seen[r.Partition] || r.Offset != round {
					t.Fatalf("round %d gave offset %d of partition %d", round, r.Offset, r.Partition)
				}
				seen[r.Partition] = true
			}
		}
		wait.For(t, "an idle fetch that names no partition", func() bool { return sizes.last.Load() < 100 })
	}
}
