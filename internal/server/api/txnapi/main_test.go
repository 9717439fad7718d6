package txnapi_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// The tests share one broker, which leads everything. Package system has those
// with several.
var addrs []string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "txnapi")
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := broker.StartCluster(context.Background(), broker.ClusterConfig{Size: 1, Dir: dir})
	if err == nil {
		addrs = cluster.Addrs()
		m.Run()
		err = cluster.Close()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

// session is a producer that sends exactly what it is told. Its name is that of
// its transactional id, its group and its topic. A copy is a zombie in the making.
type session struct {
	*testing.T
	conn *wiretest.Conn
	name string
	v2   bool
	batch.Producer
}

func newSession(t *testing.T, v2 bool) *session {
	t.Parallel()
	s := &session{T: t, conn: wiretest.Dial(t, addrs[0]), name: rand.Text(), v2: v2}
	brokertest.CreateTopic(t, addrs, s.name, 2, nil)
	s.start(60_000)
	return s
}

func inBothProtocols(t *testing.T, test func(*session)) {
	t.Parallel()
	t.Run("original", func(t *testing.T) { test(newSession(t, false)) })
	t.Run("version 2", func(t *testing.T) { test(newSession(t, true)) })
}

func (s *session) want(code int16, want error) {
	s.Helper()
	if err := kerr.ErrorForCode(code); !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
}

func (s *session) version(original, v2 int16) int16 {
	if s.v2 {
		return v2
	}
	return original
}

func (s *session) init(version int16, id int64, epoch int16, timeout int32) int16 {
	resp := wiretest.Ask[*kmsg.InitProducerIDResponse](s.conn, &kmsg.InitProducerIDRequest{
		Version: version, TransactionalID: &s.name, TransactionTimeoutMillis: timeout, ProducerID: id, ProducerEpoch: epoch,
	})
	if resp.ErrorCode == 0 {
		s.Producer = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
	}
	return resp.ErrorCode
}

func (s *session) start(timeout int32) {
	wait.For(s, "a producer id", func() bool { return s.init(5, -1, -1, timeout) == 0 })
}

func (s *session) add(version int16, topic string, partitions ...int32) (codes []int16) {
	resp := wiretest.Ask[*kmsg.AddPartitionsToTxnResponse](s.conn, &kmsg.AddPartitionsToTxnRequest{
		Version: version, TransactionalID: s.name, ProducerID: s.ID, ProducerEpoch: s.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}},
	})
	for _, p := range resp.Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	return codes
}

func (s *session) batch(value string) []byte {
	b, err := batch.Build(batch.None, s.Producer, batch.Record{Time: 1 << 42, Value: []byte(value)})
	if err != nil {
		s.Fatal(err)
	}
	return b.Transactional()
}

// produce sends batch i to partition i.
func (s *session) produce(version int16, batches ...[]byte) []kmsg.ProduceResponseTopicPartition {
	topic := kmsg.ProduceRequestTopic{Topic: s.name}
	for i, b := range batches {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: b})
	}
	req := &kmsg.ProduceRequest{Version: version, TransactionID: &s.name, Acks: -1, Topics: []kmsg.ProduceRequestTopic{topic}}
	return wiretest.Ask[*kmsg.ProduceResponse](s.conn, req).Topics[0].Partitions
}

// write puts a value in both partitions.
func (s *session) write(value string) {
	s.Helper()
	if !s.v2 {
		s.want(s.add(3, s.name, 0, 1)[0], nil)
	}
	for _, p := range s.produce(s.version(9, 12), s.batch(value), s.batch(value)) {
		s.want(p.ErrorCode, nil)
	}
	s.Sequence++
}

func (s *session) end(commit bool) int16 {
	resp := wiretest.Ask[*kmsg.EndTxnResponse](s.conn, &kmsg.EndTxnRequest{
		Version: s.version(3, 5), TransactionalID: s.name, ProducerID: s.ID, ProducerEpoch: s.Epoch, Commit: commit,
	})
	if s.v2 && resp.ErrorCode == 0 {
		s.Producer = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
	}
	return resp.ErrorCode
}

func (s *session) describe() kmsg.DescribeTransactionsResponseTransactionState {
	req := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.name}}
	return wiretest.Ask[*kmsg.DescribeTransactionsResponse](s.conn, req).TransactionStates[0]
}

func (s *session) awaitState(name string) {
	s.Helper()
	wait.For(s, name, func() bool { return s.describe().State == name })
}

func (s *session) fetchRequest(partition int32, isolation int8) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.PartitionMaxBytes = partition, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.IsolationLevel = 12, isolation
	req.Topics = []kmsg.FetchRequestTopic{{Topic: s.name, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// values decodes a response as franz-go's consumer does.
func values(resp *kmsg.FetchResponse, level kgo.IsolationLevel) (values []string) {
	opts := kgo.ProcessFetchPartitionOpts{IsolationLevel: level}
	fetched, _ := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	for _, r := range fetched.Records {
		values = append(values, string(r.Value))
	}
	return values
}

func (s *session) wantCommitted(want ...string) {
	s.Helper()
	for partition := range int32(2) {
		resp := wiretest.Ask[*kmsg.FetchResponse](s.conn, s.fetchRequest(partition, 1))
		if got := values(resp, kgo.ReadCommitted()); !slices.Equal(got, want) {
			s.Fatalf("partition %d has committed %q, want %q", partition, got, want)
		}
	}
}

func (s *session) offset(timestamp int64, isolation int8) int64 {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Timestamp = timestamp
	return wiretest.Ask[*kmsg.ListOffsetsResponse](s.conn, &kmsg.ListOffsetsRequest{
		Version: 7, ReplicaID: -1, IsolationLevel: isolation,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: s.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}},
	}).Topics[0].Partitions[0].Offset
}
