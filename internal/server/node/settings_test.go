package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// settable is a cluster whose brokers can be restarted, and whose last broker can be cut off.
type settable struct {
	lone    // the first broker
	nodes   []*Node
	configs []Config
	ahead   atomic.Int64 // of all clocks

	mu       sync.Mutex
	cut      bool
	lastsOwn []net.Conn
}

func startSettable(t *testing.T, size int, cfg Config) *settable {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	c := &settable{lone: lone{t: t, ctx: ctx}, nodes: make([]*Node, size)}
	cfg.CleanEvery = 10 * time.Millisecond
	cfg.WallClock = func() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }
	for id := range int32(size) {
		cfg.ID, cfg.Dir, cfg.Dial = id, t.TempDir(), c.dialer(id)
		c.configs = append(c.configs, cfg)
	}
	c.start()
	t.Cleanup(c.halt)
	return c
}

func (c *settable) start() {
	peers, ports := map[int32]string{}, make([]*Ports, len(c.nodes))
	for i := range ports {
		var err error
		ports[i], err = Guard{}.Bind("127.0.0.1:0", "", "127.0.0.1:0")
		c.check(err)
		peers[int32(i)] = ports[i].RaftAddr()
	}
	var starts errgroup.Group
	for i, cfg := range c.configs {
		cfg.Peers = peers
		starts.Go(func() (err error) { c.nodes[i], err = Start(c.ctx, cfg, ports[i]); return err })
	}
	c.check(starts.Wait())
	c.Node, c.cl = c.nodes[0], c.client(c.nodes[0])
}

func (c *settable) halt() {
	for _, n := range c.nodes {
		c.check(n.Halt())
	}
}

func (c *settable) client(n *Node, opts ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(n.Addr()), kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableIdempotentWrite())...)
	c.check(err)
	c.t.Cleanup(cl.Close)
	return cl
}

func (c *settable) dialer(from int32) func(context.Context, int32, string) (net.Conn, error) {
	return func(ctx context.Context, to int32, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil || int(max(from, to)) < len(c.nodes)-1 {
			return conn, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.cut {
			return nil, errors.Join(errors.New("cut off"), conn.Close())
		}
		c.lastsOwn = append(c.lastsOwn, conn)
		return conn, nil
	}
}

func (c *settable) cutOffLast(cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cut = cut
	for _, conn := range c.lastsOwn {
		_ = conn.Close()
	}
}

// try sets NAME=VALUE or unsets NAME for the cluster, through the admin API of the first broker.
func (c *settable) try(changes ...string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker}
	for _, change := range changes {
		edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: change, Op: kmsg.IncrementalAlterConfigOpDelete}
		if name, value, set := strings.Cut(change, "="); set {
			edit = kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value}
		}
		resource.Configs = append(resource.Configs, edit)
	}
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	resp, err := req.RequestWith(c.ctx, c.cl.SeedBrokers()[0])
	c.check(err)
	if r := resp.Resources[0]; r.ErrorCode != 0 {
		return fmt.Errorf("%w: %s", kerr.ErrorForCode(r.ErrorCode), *r.ErrorMessage)
	}
	return nil
}

func (c *settable) set(changes ...string) {
	c.t.Helper()
	c.check(c.try(changes...))
}

// create makes a topic of one partition on the given brokers, with NAME=VALUE settings.
func (c *settable) create(name string, replicas []int32, settings ...string) [16]byte {
	create := &controller.Create{Topic: name, Partitions: -1, Replicas: -1, Assignment: [][]int32{replicas}}
	copy(create.ID[:], name)
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		create.Settings = append(create.Settings, topic.Edit{Name: name, Value: value})
	}
	c.check(c.controller.Submit(c.ctx, []controller.Operation{{Create: create}}, controller.Options{AwaitLeaders: true})[0])
	return create.ID
}

// fill writes 40 batches of 1 KiB, with the keys 0 and 1 in turn.
func (c *settable) fill(cl *kgo.Client, name string) {
	for i := range 40 {
		c.check(cl.ProduceSync(c.ctx, &kgo.Record{Topic: name, Key: []byte{byte(i % 2)}, Value: make([]byte, 1024)}).FirstErr())
	}
}

// logStart returns the log start offset on the partition's leader n, or -1.
func logStart(n *Node, name string) int64 {
	if p, err := n.replicas.Partition(name, 0); err == nil {
		if offsets, err := p.Offsets(-1); err == nil {
			return offsets.Start
		}
	}
	return -1
}

// clean has a partition's leader n look for records to delete and to compact.
func (c *settable) clean(n *Node, name string) {
	t, _ := n.controller.Image().Topic(name)
	p, err := n.replicas.Partition(name, 0)
	c.check(err)
	c.check(n.queues.Retain(c.ctx, t.ID, 0, p))
	c.check(p.Compact(c.ctx))
}

// read returns the offsets of a topic's records, through last.
func (c *settable) read(name string, last int64) (offsets []int64) {
	cl := c.client(c.Node, kgo.ConsumeTopics(name))
	defer cl.Close()
	for !slices.Contains(offsets, last) {
		fetches := cl.PollFetches(c.ctx)
		c.check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { offsets = append(offsets, r.Offset) })
	}
	return offsets
}

func TestADefaultReachesEveryReplicaAndOutlivesARestart(t *testing.T) {
	c := startSettable(t, 3, Config{})
	for id := range int32(3) {
		c.create(fmt.Sprint("plain", id), []int32{id, (id + 1) % 3, (id + 2) % 3})
	}
	c.create("own", []int32{0, 1, 2}, "max.message.bytes=5000")
	c.set("message.max.bytes=1000")
	expectLimits := func() {
		t.Helper()
		for name, want := range map[string]error{"plain0": kerr.MessageTooLarge, "plain1": kerr.MessageTooLarge, "plain2": kerr.MessageTooLarge, "own": nil} {
			if err := c.cl.ProduceSync(c.ctx, &kgo.Record{Topic: name, Value: make([]byte, 2000)}).FirstErr(); !errors.Is(err, want) {
				t.Errorf("writing to %s gave %v, want %v", name, err, want)
			}
		}
	}
	expectLimits()
	c.halt()
	c.start()
	expectLimits()
	c.set("message.max.bytes")
	c.fill(c.cl, "plain1")
}

// Retention by age asks the queues' shards, which a cut-off broker cannot reach either. So this
// test has only limits that ask nobody else.
func TestACutOffBrokerDeletesNothingByAStaleDefault(t *testing.T) {
	c := startSettable(t, 3, Config{})
	last := c.nodes[2]
	c.create("events", []int32{2}, "retention.bytes=1", "segment.bytes=4096")
	c.create("table", []int32{2}, "cleanup.policy=compact", "max.compaction.lag.ms=86400000", "segment.bytes=4096")
	c.check(last.controller.Sync(c.ctx))
	c.cutOffLast(true)
	c.set("log.cleanup.policy=", "log.cleaner.min.compaction.lag.ms=3600000")
	cl := c.client(last)
	for _, name := range []string{"events", "table"} {
		c.fill(cl, name)
		c.clean(last, name)
	}
	c.cutOffLast(false)
	c.check(last.controller.Sync(c.ctx))
	for _, name := range []string{"events", "table"} {
		if offsets := c.read(name, 39); len(offsets) != 40 {
			t.Errorf("%s has only %v", name, offsets)
		}
	}
	c.set("log.cleanup.policy")
	wait.For(t, "retention", func() bool { return logStart(last, "events") > 0 })
}

func TestDefaultsSpareWhatQueuesNeed(t *testing.T) {
	c := startSettable(t, 1, Config{})
	c.set("log.segment.bytes=4096", "log.cleaner.max.compaction.lag.ms=1")
	seek := func(id [16]byte, offset int64) {
		c.check(c.queues.Seek(c.ctx, "q", []*queue.Seek{{Partition: queue.Partition{Topic: id}, Start: offset}}))
	}
	sized, compacted := c.create("sized", []int32{0}, "cleanup.policy=delete"), c.create("compacted", []int32{0}, "retention.bytes=-1")
	c.create("unread", []int32{0}, "cleanup.policy=delete")
	for _, name := range []string{"sized", "compacted", "unread"} {
		c.fill(c.cl, name)
	}
	seek(sized, 20)
	seek(compacted, 20)

	c.set("log.retention.bytes=1", "log.cleanup.policy=compact")
	wait.For(t, "retention", func() bool { return logStart(c.Node, "sized") > 0 && logStart(c.Node, "unread") > 30 })
	if start := logStart(c.Node, "sized"); start != 20 {
		t.Errorf("the log starts at %d, and the queue at 20", start)
	}
	var left []int64
	wait.For(t, "compaction", func() bool { left = c.read("compacted", 39); return left[0] > 0 })
	if len(left) < 22 {
		t.Errorf("the queue is at 20, and compaction left %v", left)
	}
	seek(sized, 40)
	seek(compacted, 40)
	wait.For(t, "the rest to go", func() bool { return logStart(c.Node, "sized") > 30 && len(c.read("compacted", 39)) == 2 })
}

func TestDefaultsSpareDeadLetters(t *testing.T) {
	c := startSettable(t, 1, Config{})
	c.set("log.segment.bytes=1024", "log.cleaner.max.compaction.lag.ms=1", "num.partitions=1")
	c.create("jobs", []int32{0})
	c.create("prepared", []int32{0})
	c.create("control", []int32{0})
	c.fill(c.cl, "jobs")
	for _, dead := range []string{"prepared", "created"} {
		cfg := worker.Config{Brokers: []string{c.Addr()}, Queue: "to-" + dead, Topics: []string{"jobs"}, DeadLetters: dead, Limit: 40}
		c.check(worker.Run(c.ctx, cfg, func(context.Context, worker.Record) error { return worker.Permanent(errors.New("no")) }))
		c.read(dead, 39)
	}
	c.fill(c.cl, "control")
	c.set("log.retention.bytes=1", "log.retention.ms=0", "log.cleanup.policy=compact,delete")
	wait.For(t, "retention", func() bool { return logStart(c.Node, "control") == 40 })
	for _, dead := range []string{"prepared", "created"} {
		c.clean(c.Node, dead)
		c.clean(c.Node, dead)
		if start := logStart(c.Node, dead); start != 0 {
			t.Fatalf("%s has lost the letters below %d", dead, start)
		}
		if left := c.read(dead, 39); len(left) != 40 {
			t.Errorf("%s has only %v", dead, left)
		}
	}
}

func TestDefaultsSparePendingDelayedRecords(t *testing.T) {
	c := startSettable(t, 1, Config{})
	c.create("later", []int32{0}, "retention.ms=-1", "retention.bytes=-1", "min.compaction.lag.ms=864000000")
	c.create("control", []int32{0})
	c.set("auto.create.topics.enable=false") // which must not keep the staging topic from being made
	p, err := producer.New(c.ctx, producer.Config{Brokers: []string{c.Addr()}, Topic: "later"})
	c.check(err)
	defer p.Close()
	for range 3 {
		_, err = p.Send(c.ctx, producer.Message{Value: make([]byte, 2000), Delay: time.Minute})
		c.check(err)
	}
	c.fill(c.cl, "control")
	c.set("log.retention.ms=0", "log.retention.bytes=0", "log.cleanup.policy=compact,delete", "log.roll.ms=1", "message.max.bytes=100",
		"write.caching=true", "log.message.timestamp.before.max.ms=0", "min.insync.replicas=5")
	wait.For(t, "retention", func() bool { return logStart(c.Node, "control") == 40 })
	c.clean(c.Node, "__delay.later")
	c.ahead.Store(int64(2 * time.Minute))
	if got := c.read("later", 2); len(got) != 3 {
		t.Errorf("the topic got %v", got)
	}
}

func TestSettingsForNewTopics(t *testing.T) {
	c := startSettable(t, 3, Config{})
	ask := func(name string) kmsg.MetadataResponseTopic {
		req := kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
		resp, err := req.RequestWith(c.ctx, c.cl)
		c.check(err)
		return resp.Topics[0]
	}
	if err := c.try("default.replication.factor=4"); !errors.Is(err, kerr.InvalidConfig) {
		t.Errorf("more replicas than brokers gave %v", err)
	}
	c.set("num.partitions=2", "default.replication.factor=1", "auto.create.topics.enable=FALSE", "log.retention.hours=1")
	for _, name := range []string{"auto", "__delay.auto"} {
		if got := ask(name); got.ErrorCode != kerr.UnknownTopicOrPartition.Code {
			t.Errorf("without automatic creation, %s is %+v", name, got)
		}
	}
	made, err := kadm.NewClient(c.cl).CreateTopic(c.ctx, -1, -1, nil, "made")
	c.check(err)
	if retention := made.Configs["retention.ms"]; made.NumPartitions != 2 || made.ReplicationFactor != 1 ||
		*retention.Value != "3600000" || retention.Source != kmsg.ConfigSourceDynamicDefaultBrokerConfig {
		t.Errorf("the topic has %d partitions, %d replicas and %+v", made.NumPartitions, made.ReplicationFactor, retention)
	}
	c.set("auto.create.topics.enable")
	wait.For(t, "automatic creation", func() bool {
		got := ask("auto")
		return len(got.Partitions) == 2 && len(got.Partitions[0].Replicas) == 1
	})
}

func TestTheLongestTransactionTimeoutFollowsItsSetting(t *testing.T) {
	c := startSettable(t, 1, Config{})
	expect := func(timeout time.Duration, want error) {
		t.Helper()
		p, err := producer.NewTransactional(c.ctx, producer.TransactionConfig{
			Config: producer.Config{Brokers: []string{c.Addr()}}, TransactionalID: "id", TransactionTimeout: timeout,
		})
		if err == nil {
			c.check(p.Close())
		}
		if !errors.Is(err, want) {
			t.Errorf("a timeout of %v gave %v, want %v", timeout, err, want)
		}
	}
	expect(time.Hour, nil)
	expect(time.Hour+time.Millisecond, kerr.InvalidTransactionTimeout)
	c.set("transaction.max.timeout.ms=7200000")
	expect(2*time.Hour, nil)
	c.set("transaction.max.timeout.ms=1000")
	expect(time.Minute, kerr.InvalidTransactionTimeout)
}

func TestOffsetsExpireAcrossARestart(t *testing.T) {
	c := startSettable(t, 1, Config{})
	c.create("events", []int32{0})
	commit := func(group string) {
		var offsets kadm.Offsets
		offsets.AddOffset("events", 0, 1, -1)
		c.check(kadm.NewClient(c.cl).CommitAllOffsets(c.ctx, group, offsets))
	}
	has := func(group string) bool {
		offsets, err := kadm.NewClient(c.cl).FetchOffsets(c.ctx, group)
		return len(offsets) > 0 || err != nil && !errors.Is(err, kerr.GroupIDNotFound)
	}
	commit("old")
	c.set("offsets.retention.minutes=60")
	c.halt()
	c.ahead.Store(int64(50 * time.Minute))
	c.start()
	commit("new")
	c.halt()
	c.ahead.Store(int64(70 * time.Minute))
	c.start()
	wait.For(t, "the old offset to expire", func() bool { return !has("old") })
	if !has("new") {
		t.Error("an offset of 20 minutes has expired")
	}
}

func TestConsumersThatStartTogetherShareTheFirstGeneration(t *testing.T) {
	c := startSettable(t, 1, Config{})
	c.create("events", []int32{0})
	c.set("group.initial.rebalance.delay.ms=3000") // for a machine that is busy with other tests
	var consumers []*kgo.Client
	for i := range 3 {
		consumers = append(consumers, c.client(c.Node, kgo.ConsumeTopics("events"), kgo.ConsumerGroup("g"), kgo.HeartbeatInterval(100*time.Millisecond)))
		wait.For(t, "the member", func() bool {
			groups, _ := kadm.NewClient(c.cl).DescribeGroups(c.ctx, "g")
			return len(groups["g"].Members) == i+1
		})
	}
	for _, consumer := range consumers {
		var generation int32
		wait.For(t, "a generation", func() bool { _, generation = consumer.GroupMetadata(); return generation > 0 })
		if generation != 1 {
			t.Errorf("a consumer is in generation %d", generation)
		}
	}
}

func TestTheClustersCopyRateOverridesTheBrokers(t *testing.T) {
	c := startSettable(t, 2, Config{CopyRate: 1})
	c.create("events", []int32{0})
	for range 8 {
		c.check(c.cl.ProduceSync(c.ctx, &kgo.Record{Topic: "events", Value: make([]byte, 900_000)}).FirstErr())
	}
	expectRate := func(want string) {
		t.Helper()
		described, err := kadm.NewClient(c.cl).DescribeBrokerConfigs(c.ctx, 1)
		c.check(err)
		rate := described[0].Configs[slices.IndexFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == topic.CopyRateSetting })]
		got := fmt.Sprint(rate.Source)
		for _, s := range rate.Synonyms {
			got += fmt.Sprintf(" %s=%s", s.Source, *s.Value)
		}
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	expectRate("STATIC_BROKER_CONFIG STATIC_BROKER_CONFIG=1 DEFAULT_CONFIG=134217728")
	move := &controller.Reassign{Topic: "events", Replicas: []int32{1}}
	c.check(c.controller.Submit(c.ctx, []controller.Operation{{Reassign: move}}, controller.Options{})[0])
	events := func() controller.Partition { t, _ := c.controller.Image().Topic("events"); return t.Partitions[0] }
	wait.For(t, "the copy to begin", func() bool {
		progress, err := c.host.Progress(c.ctx, events().Group)
		return err == nil && progress.Lacking[1] > 0
	})
	c.set(topic.CopyRateSetting + "=100000000")
	expectRate("DYNAMIC_DEFAULT_BROKER_CONFIG DYNAMIC_DEFAULT_BROKER_CONFIG=100000000 STATIC_BROKER_CONFIG=1 DEFAULT_CONFIG=134217728")
	wait.For(t, "the move", func() bool { return slices.Equal(events().Replicas, move.Replicas) })
}

func TestClusterSettingsWaitForTheUpgrade(t *testing.T) {
	c := startSettable(t, 1, Config{MaxLevel: formats.Level1})
	if err := c.try("num.partitions=1"); !errors.Is(err, kerr.UnsupportedVersion) || !strings.Contains(err.Error(), "finish upgrading") {
		t.Errorf("at level 1: %v", err)
	}
	c.halt()
	c.configs[0].MaxLevel = formats.Level2
	c.start()
	wait.For(t, "level 2", func() bool { return c.try("num.partitions=1") == nil })
}
