package shareapi_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// fixture is a topic of one partition, and a queue of the same name.
type fixture struct {
	*testing.T
	ctx     context.Context
	cluster *broker.Cluster
	cl      *kgo.Client
	name    string
	id      [16]byte
}

func newFixture(t *testing.T, cluster *broker.Cluster, settings ...string) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	f := &fixture{T: t, ctx: ctx, cluster: cluster, name: rand.Text()}
	f.cl = f.client()
	brokertest.CreateTopic(t, cluster.Addrs(), f.name, 1, nil)
	f.id = f.topic().ID
	f.configure(append([]string{queuemsg.Start, "earliest"}, settings...)...)
	f.createGroup()
	return f
}

// configure takes the names and values of the queue's settings.
func (f *fixture) configure(settings ...string) {
	edits := map[string]*string{}
	for pair := range slices.Chunk(settings, 2) {
		edits[pair[0]] = &pair[1]
	}
	f.must(client.SetGroupSettings(f.ctx, f.cl, f.name, edits))
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) code(what string, got int16, want error) {
	f.Helper()
	if err := kerr.ErrorForCode(got); err != want {
		f.Fatalf("%s gave %v, want %v", what, err, want)
	}
}

func (f *fixture) client(opts ...kgo.Opt) *kgo.Client {
	return brokertest.Client(f, f.cluster.Addrs(), append(opts, kgo.DefaultProduceTopic(f.name), kgo.RetryBackoffFn(client.Backoff))...)
}

func (f *fixture) topic() kadm.TopicDetail {
	var detail kadm.TopicDetail
	wait.For(f, "a leader", func() bool {
		topics, err := kadm.NewClient(f.cl).ListTopics(f.ctx, f.name)
		detail = topics[f.name]
		return err == nil && detail.Err == nil && detail.Partitions[0].Leader >= 0
	})
	return detail
}

func ask[R kmsg.Response](f *fixture, to kmsg.Requestor, req kmsg.Request) R {
	f.Helper()
	resp, err := to.Request(f.ctx, req)
	f.must(err)
	return resp.(R)
}

func (f *fixture) seek(start ...int64) *kmsg.AlterShareGroupOffsetsResponse {
	req := &kmsg.AlterShareGroupOffsetsRequest{GroupID: f.name}
	for _, s := range start {
		req.Topics = append(req.Topics, kmsg.AlterShareGroupOffsetsRequestTopic{Topic: f.name, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: s}}})
	}
	return ask[*kmsg.AlterShareGroupOffsetsResponse](f, f.cl, req)
}

func (f *fixture) createGroup() { f.code("creating the group", f.seek().ErrorCode, nil) }

// produce writes a record for each letter, which is its key.
func (f *fixture) produce(cl *kgo.Client, keys string) {
	f.Helper()
	first := kgo.AbortingFirstErrPromise(cl)
	for _, key := range []byte(keys) {
		cl.Produce(f.ctx, &kgo.Record{Key: []byte{key}, Value: []byte(rand.Text())}, first.Promise())
	}
	f.must(cl.Flush(f.ctx))
	f.must(first.Err())
}

func (f *fixture) describe() (start, lag int64, counts queuemsg.Counts) {
	f.Helper()
	topics := []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: f.name, Partitions: []int32{0}}}
	req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: f.name, Topics: topics}}}
	g := ask[*kmsg.DescribeShareGroupOffsetsResponse](f, f.cl, req).Groups[0]
	f.code("describing", g.ErrorCode, nil)
	p := g.Topics[0].Partitions[0]
	return p.StartOffset, p.Lag, queuemsg.CountsOf(&p.UnknownTags)
}

// member is a share session with the partition's leader.
type member struct {
	*fixture
	conn   *kgo.Client
	leader *kgo.Broker
	member string
	index  int32
	epoch  int32
}

func (f *fixture) join() *member { return f.joinAt(0) }

func (f *fixture) joinAt(index int32) *member {
	conn := f.client()
	return &member{fixture: f, conn: conn, leader: conn.Broker(int(f.topic().Partitions[index].Leader)), index: index, member: rand.Text()}
}

func (m *member) request(most int32, maxWait time.Duration) *kmsg.ShareFetchRequest {
	m.epoch++
	return &kmsg.ShareFetchRequest{
		GroupID: &m.name, MemberID: &m.member, ShareSessionEpoch: m.epoch - 1, MaxRecords: most, MaxBytes: 1 << 20, ShareAcquireMode: 1,
		MaxWaitMillis: int32(maxWait.Milliseconds()),
		Topics:        []kmsg.ShareFetchRequestTopic{{TopicID: m.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: m.index}}}},
	}
}

func (m *member) fetch(most int32, maxWait time.Duration) kmsg.ShareFetchResponseTopicPartition {
	m.Helper()
	resp := ask[*kmsg.ShareFetchResponse](m.fixture, m.leader, m.request(most, maxWait))
	m.code("the fetch", resp.ErrorCode, nil)
	return resp.Topics[0].Partitions[0]
}

// expect fetches until it has as many records as want has, each written as its
// offset and a ' for every earlier attempt. It then checks that no more are ready.
func (m *member) expect(want ...string) {
	m.Helper()
	m.take(want...)
	if p := m.fetch(100, 0); len(p.AcquiredRecords) > 0 {
		m.Fatalf("after %v came %+v", want, p.AcquiredRecords)
	}
}

func (m *member) take(want ...string) {
	m.Helper()
	var got []string
	for len(got) < len(want) {
		p := m.fetch(int32(len(want)-len(got)), time.Second)
		sent := decode(p)
		for _, a := range p.AcquiredRecords {
			for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
				if !slices.ContainsFunc(sent, func(r *kgo.Record) bool { return r.Offset == offset }) {
					m.Fatalf("offset %d was locked but not sent", offset)
				}
				got = append(got, strconv.FormatInt(offset, 10)+"''''''"[:a.DeliveryCount-1])
			}
		}
	}
	if !slices.Equal(got, want) {
		m.Fatalf("got %v, want %v", got, want)
	}
}

func decode(p kmsg.ShareFetchResponseTopicPartition) []*kgo.Record {
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: p.Records}, kgo.DefaultDecompressor(), nil)
	return decoded.Records
}

func (m *member) ack(want error, verdict kgo.AckStatus, offsets ...int64) {
	m.Helper()
	p := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: m.index}
	for _, offset := range offsets {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches,
			kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{int8(verdict)}})
	}
	resp := ask[*kmsg.ShareAcknowledgeResponse](m.fixture, m.leader, &kmsg.ShareAcknowledgeRequest{
		GroupID: &m.name, MemberID: &m.member, ShareSessionEpoch: m.epoch, IsRenewAck: verdict == kgo.AckRenew,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{p}}},
	})
	m.epoch++
	m.code("the request", resp.ErrorCode, nil)
	m.code("acknowledging", resp.Topics[0].Partitions[0].ErrorCode, want)
}

func (m *member) close() {
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &m.name, MemberID: &m.member, ShareSessionEpoch: -1}
	m.code("closing", ask[*kmsg.ShareAcknowledgeResponse](m.fixture, m.leader, req).ErrorCode, nil)
}
