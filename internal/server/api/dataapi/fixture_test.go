package dataapi_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// The tests share two clusters. In the lone one, a single broker leads every partition,
// and never refuses as a leader in the trio does when a stall outlasts its lease.
var trio, lone *broker.Cluster

func TestMain(m *testing.M) {
	if err := runWithClusters(m); err != nil {
		log.Fatal(err)
	}
}

func runWithClusters(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "dataapi")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if trio, err = broker.StartCluster(context.Background(), broker.ClusterConfig{Dir: filepath.Join(dir, "trio")}); err != nil {
		return err
	}
	if lone, err = broker.StartCluster(context.Background(), broker.ClusterConfig{Size: 1, Dir: filepath.Join(dir, "lone")}); err != nil {
		return errors.Join(err, trio.Close())
	}
	m.Run()
	return errors.Join(trio.Close(), lone.Close())
}

// topic is a new topic, with a connection to the leader of its partition 0.
type topic struct {
	t        *testing.T
	name     string
	id       [16]byte
	cluster  *broker.Cluster
	conn     *wiretest.Conn
	addr     string
	replicas []int32 // the leader first
}

var topics atomic.Int32

func newTopic(t *testing.T, cluster *broker.Cluster, partitions int32, settings map[string]string) *topic {
	t.Helper()
	tp := &topic{t: t, cluster: cluster, name: fmt.Sprint("topic-", topics.Add(1))}
	brokertest.CreateTopic(t, cluster.Addrs(), tp.name, partitions, settings)
	// Leadership stays put once the preferred replica has it.
	seed := wiretest.Dial(t, cluster.Addrs()[0])
	wait.For(t, "the preferred leader", func() bool {
		req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &tp.name}}}
		described := wiretest.Ask[*kmsg.MetadataResponse](seed, req).Topics[0]
		found := described.Partitions
		if len(found) == 0 {
			return false
		}
		tp.id, tp.replicas = described.TopicID, found[0].Replicas
		return found[0].Leader == tp.replicas[0] && len(found[0].ISR) == len(tp.replicas)
	})
	return tp.at(cluster, tp.replicas[0])
}

// newFollower is a new topic in the trio, as seen through a follower.
func newFollower(t *testing.T) *topic {
	t.Helper()
	tp := newTopic(t, trio, 1, nil)
	return tp.at(trio, tp.replicas[1])
}

// at returns the topic as seen through another broker.
func (tp *topic) at(cluster *broker.Cluster, node int32) *topic {
	other := *tp
	other.addr = cluster.Addrs()[node-1]
	return other.reconnected()
}

func (tp *topic) reconnected() *topic {
	other := *tp
	other.conn = wiretest.Dial(tp.t, tp.addr)
	return &other
}

var anonymous = batch.Producer{ID: -1, Epoch: -1, Sequence: -1}

func build(t *testing.T, codec batch.Codec, producer batch.Producer, records ...batch.Record) []byte {
	t.Helper()
	b, err := batch.Build(codec, producer, records...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// plain returns an uncompressed batch with a record for each value.
func plain(t *testing.T, values ...string) []byte {
	var records []batch.Record
	for _, value := range values {
		records = append(records, batch.Record{Time: 1 << 42, Value: []byte(value)})
	}
	return build(t, batch.None, anonymous, records...)
}

func (tp *topic) produceRequest(partition int32, records []byte) *kmsg.ProduceRequest {
	partitions := []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}}
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 40_000, Topics: []kmsg.ProduceRequestTopic{{Topic: tp.name, TopicID: tp.id, Partitions: partitions}}}
}

func (tp *topic) produce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	tp.t.Helper()
	return wiretest.Ask[*kmsg.ProduceResponse](tp.conn, req).Topics[0].Partitions[0]
}

func (tp *topic) write(partition int32, batches ...[]byte) {
	tp.t.Helper()
	for _, b := range batches {
		tp.atLeader("produce", nil, func() int16 { return tp.produce(tp.produceRequest(partition, b)).ErrorCode })
	}
}

// read fetches partition 0 from its leader.
func (tp *topic) read(offset int64) (fetched kmsg.FetchResponseTopicPartition) {
	tp.t.Helper()
	tp.atLeader("fetch", nil, func() int16 {
		fetched = tp.fetch(tp.fetchRequest(offset))[0]
		return fetched.ErrorCode
	})
	return fetched
}

// atLeader goes round the replicas while a request finds no leader, since
// brokers that are starved of CPU move leadership.
func (tp *topic) atLeader(what string, want error, ask func() (code int16)) {
	tp.t.Helper()
	tries := 0
	wait.For(tp.t, "a leader to "+what, func() bool {
		code := ask()
		if code == kerr.NotLeaderForPartition.Code {
			tries++
			*tp = *tp.at(tp.cluster, tp.replicas[tries%len(tp.replicas)])
			return false
		}
		wantCode(tp.t, what, code, want)
		return true
	})
}

// fetchRequest asks for partition i from offsets[i], without waiting.
func (tp *topic) fetchRequest(offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = 12, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.name, TopicID: tp.id}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

func (tp *topic) fetch(req *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	tp.t.Helper()
	return wiretest.Ask[*kmsg.FetchResponse](tp.conn, req).Topics[0].Partitions
}

func (tp *topic) listRequest(timestamp int64) *kmsg.ListOffsetsRequest {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Timestamp = timestamp
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: tp.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}}
}

func (tp *topic) list(req *kmsg.ListOffsetsRequest) kmsg.ListOffsetsResponseTopicPartition {
	tp.t.Helper()
	return wiretest.Ask[*kmsg.ListOffsetsResponse](tp.conn, req).Topics[0].Partitions[0]
}

func (tp *topic) end() kmsg.ListOffsetsResponseTopicPartition { return tp.list(tp.listRequest(-1)) }

// split checks each fetched batch's checksum.
func split(t *testing.T, data []byte) []batch.Batch {
	t.Helper()
	var batches []batch.Batch
	for len(data) > 0 {
		size := 12 + int(binary.BigEndian.Uint32(data[8:]))
		b, err := batch.Parse(data[:size])
		if err != nil {
			t.Fatal(err)
		}
		batches, data = append(batches, b), data[size:]
	}
	return batches
}

func wantValues(t *testing.T, p kmsg.FetchResponseTopicPartition, want ...string) {
	t.Helper()
	wantCode(t, "fetch", p.ErrorCode, nil)
	var got []string
	for _, b := range split(t, p.RecordBatches) {
		if err := b.Each(func(r batch.Record) bool { got = append(got, string(r.Value)); return true }); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("partition %d gave %.40q, want %.40q", p.Partition, got, want)
	}
}

func wantCode(t *testing.T, what string, got int16, want error) {
	t.Helper()
	if err := kerr.ErrorForCode(got); !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}
