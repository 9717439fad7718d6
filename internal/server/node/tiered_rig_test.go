package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/webtest"
)

// tieredCluster is three brokers in racks of their own, with a store that can be made to fail.
type tieredCluster struct {
	addrs, dirs []string
	disks       []*faultfs.FS
	store       *objectstest.Store
	http        webtest.Port
	onRead      sync.Map // from a tieredTopic.prefix to a function that hears of each read of its objects
}

// overheard is the store as the brokers have it.
type overheard struct {
	*objectstest.Store
	onRead *sync.Map
}

func (s overheard) ReadAt(ctx context.Context, key string, into []byte, position int64) error {
	for prefix, hear := range s.onRead.Range {
		if strings.Contains(key, prefix.(string)) {
			hear.(func())()
		}
	}
	return s.Store.ReadAt(ctx, key, into, position)
}

func startTiered(t *testing.T) *tieredCluster {
	c := &tieredCluster{store: objectstest.New(t)}
	peers := map[int32]string{}
	var ports []*node.Ports
	for id := range int32(3) {
		p, err := node.Guard{}.Bind("127.0.0.1:0", "", "127.0.0.1:0")
		must(t, err)
		ports, peers[id], c.addrs, c.dirs = append(ports, p), p.RaftAddr(), append(c.addrs, p.Addr()), append(c.dirs, t.TempDir())
	}
	server, err := ports[0].OpenHTTP(node.HTTPConfig{Listen: "127.0.0.1:0"})
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	c.http.Addr = server.Addr()
	var starts errgroup.Group
	for id := range int32(3) {
		c.disks = append(c.disks, faultfs.New(t.TempDir(), 1))
		cfg := node.Config{
			ID: id, Dir: c.dirs[id], FS: c.disks[id], Peers: peers, Rack: rackOf(id), Web: server, CleanEvery: 25 * time.Millisecond,
			ObjectStore: overheard{c.store, &c.onRead}, ObjectGrace: 2 * time.Second,
			Tier: remote.Config{ObjectBytes: 8 << 10, UploadAfter: 25 * time.Millisecond, Timeout: time.Second, Fanout: 3},
		}
		starts.Go(func() error {
			n, err := node.Start(t.Context(), cfg, ports[id])
			if err == nil {
				t.Cleanup(func() { must(t, n.Halt()) })
			}
			return err
		})
	}
	must(t, starts.Wait())
	return c
}

// tieredTopic is one partition that broker 0 leads at first, and that keeps nothing on disk once it
// is uploaded. The record at each offset begins with that number, unless a test says otherwise.
type tieredTopic struct {
	*testing.T
	*tieredCluster
	ctx    context.Context
	name   string
	id     uuid.UUID
	client *kgo.Client
	admin  *admin.Client
	next   int64
}

func (c *tieredCluster) topic(t *testing.T, name string, replicas []int32, settings ...string) *tieredTopic {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	tt := &tieredTopic{T: t, tieredCluster: c, ctx: ctx, name: name}
	tt.client = tt.newClient(kgo.MaxVersions(nil))
	tt.admin = admin.Wrap(tt.client)
	create := kmsg.CreateTopicsRequestTopic{
		Topic: name, NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}
	all := map[string]string{"remote.storage.enable": "true", "local.retention.ms": "0", "segment.bytes": "4096"}
	maps.Copy(all, pairs(settings))
	for name, value := range all {
		create.Configs = append(create.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, create)
	resp, err := req.RequestWith(ctx, tt.client)
	must(t, err)
	must(t, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	tt.id = resp.Topics[0].TopicID
	tt.await("the preferred leader", func(p admin.PartitionReport) bool { return *p.Leader == replicas[0] })
	return tt
}

func pairs(settings []string) map[string]string {
	values := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return values
}

func (t *tieredTopic) newClient(opts ...kgo.Opt) *kgo.Client {
	return brokertest.Client(t, t.addrs, append(opts,
		kgo.DefaultProduceTopic(t.name), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))...)
}

// prefix is a part of the keys of all the topic's objects.
func (t *tieredTopic) prefix() string { return fmt.Sprintf("/%x/", t.id[:]) }

func (t *tieredTopic) objects() (count int) {
	for _, key := range t.store.Keys(t, "tiered/") {
		if strings.Contains(key, t.prefix()) {
			count++
		}
	}
	return count
}

// fail strikes only this topic's objects.
func (t *tieredTopic) fail(r objectstest.Rule) (heal func()) {
	r.Key = t.prefix()
	heal = t.store.Inject(r)
	t.Cleanup(heal)
	return heal
}

func (t *tieredTopic) alter(settings ...string) {
	t.Helper()
	must(t.T, t.admin.AlterTopic(t.ctx, t.name, admin.TopicChanges{Set: pairs(settings)}))
}

// tieredEpoch is in the past, since retention by age waits for a record's timestamp too.
var tieredEpoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func timeOf(offset int64) time.Time { return tieredEpoch.Add(time.Duration(offset) * time.Second) }

// write adds batches of one record and 1 KiB.
func (t *tieredTopic) write(count int) {
	t.Helper()
	for range count {
		record := &kgo.Record{Value: fmt.Appendf(nil, "%-1024d", t.next), Timestamp: timeOf(t.next)}
		must(t.T, t.client.ProduceSync(t.ctx, record).FirstErr())
		t.next++
	}
}

func (t *tieredTopic) await(what string, done func(admin.PartitionReport) bool) (p admin.PartitionReport) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the partition was last %s", lastSeen(p))
		}
	}()
	wait.For(t, what, func() bool {
		report, err := t.admin.Topic(t.ctx, t.name)
		if err != nil {
			return false
		}
		p = report.Partitions[0]
		return p.Leader != nil && done(p)
	})
	return p
}

func (t *tieredTopic) awaitTiered(what string, done func(admin.TieredPartition) bool) admin.TieredPartition {
	t.Helper()
	return *t.await(what, func(p admin.PartitionReport) bool { return p.Tiered != nil && done(*p.Tiered) }).Tiered
}

// evict waits until all that was written is only in the store.
func (t *tieredTopic) evict() {
	t.Helper()
	t.awaitTiered("the eviction", func(p admin.TieredPartition) bool { return p.LocalStart >= t.next && p.LocalBytes < 6<<10 })
}

// seam writes cold records that are only in the store, and then live ones that stay on the disks.
func (t *tieredTopic) seam(cold, live int) {
	t.Helper()
	t.write(cold)
	t.evict()
	t.alter("local.retention.ms=-2")
	t.write(live)
}

func (t *tieredTopic) move(replicas ...int32) {
	t.Helper()
	moved, err := kadm.NewClient(t.client).AlterPartitionAssignments(t.ctx, kadm.AlterPartitionAssignmentsReq{t.name: {0: replicas}})
	must(t.T, err)
	must(t.T, moved.Error())
	t.await("the move", func(p admin.PartitionReport) bool {
		return fmt.Sprint(p.Replicas) == fmt.Sprint(replicas) && *p.Leader == replicas[0]
	})
}

// values consumes so many records from the start. It fails if the offsets are ever out of range.
func (t *tieredTopic) values(count int, opts ...kgo.Opt) (values []string) {
	t.Helper()
	client := t.newClient(append(opts, kgo.ConsumeTopics(t.name), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxPartitionBytes(5<<10))...)
	defer client.Close()
	for len(values) < count {
		fetches := client.PollFetches(t.ctx)
		must(t.T, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, strings.TrimSpace(string(r.Value))) })
	}
	return values
}

func (t *tieredTopic) expectValues(got []string, from, to int64) {
	t.Helper()
	var want []string
	for offset := from; offset < to; offset++ {
		want = append(want, fmt.Sprint(offset))
	}
	t.expect("the records", got, want)
}

func (t *tieredTopic) expectAll(opts ...kgo.Opt) {
	t.Helper()
	t.expectValues(t.values(int(t.next), opts...), 0, t.next)
}

func (t *tieredTopic) expect(what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (t *tieredTopic) list(timestamp int64, timeout time.Duration) kmsg.ListOffsetsResponseTopicPartition {
	t.Helper()
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Timestamp = timestamp
	req := kmsg.NewPtrListOffsetsRequest()
	req.TimeoutMillis, req.Topics = int32(timeout.Milliseconds()), []kmsg.ListOffsetsRequestTopic{{Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
	resp, err := req.RequestWith(t.ctx, t.client)
	must(t.T, err)
	return resp.Topics[0].Partitions[0]
}

// fetch asks broker 0 for each topic from its first offset.
func (t *tieredTopic) fetch(maxWait time.Duration, topics ...*tieredTopic) (answers []kmsg.FetchResponseTopicPartition) {
	t.Helper()
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes = int32(maxWait.Milliseconds()), 1
	for _, topic := range topics {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.PartitionMaxBytes = 1 << 20
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: topic.id, Partitions: []kmsg.FetchRequestTopicPartition{asked}})
	}
	resp, err := req.RequestWith(t.ctx, t.client.Broker(0))
	must(t.T, err)
	for _, topic := range resp.Topics {
		answers = append(answers, topic.Partitions...)
	}
	return answers
}

// diskBytes returns the size of a broker's replica, or -1 if it has none.
func (t *tieredTopic) diskBytes(broker int32) int64 {
	t.Helper()
	dirs, err := kadm.NewClient(t.client).DescribeBrokerLogDirs(t.ctx, broker, nil)
	must(t.T, err)
	if p, ok := dirs.LookupPartition(t.name, 0); ok {
		return p.Size
	}
	return -1
}

func lastSeen(p admin.PartitionReport) []byte {
	text, _ := json.Marshal(p)
	return text
}
