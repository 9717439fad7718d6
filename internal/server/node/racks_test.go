package node_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/webtest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// racked is three brokers, each in the rack that rackOf gives, and one partition that broker 0 prefers to lead.
type racked struct {
	*testing.T
	ctx    context.Context
	addrs  []string
	http   webtest.Port // shows all three
	client *kgo.Client
	sent   int

	mu       sync.Mutex
	isolated int32 // the broker that reaches no other, or -1
	links    map[net.Conn][2]int32

	silenced atomic.Bool // all traffic between broker 1 and the others is lost, and no link is reset
}

// silenceable is a link to or from broker 1.
type silenceable struct {
	net.Conn
	silenced *atomic.Bool
	open     context.Context
	close    context.CancelFunc
}

func (c silenceable) Write(p []byte) (int, error) {
	if c.silenced.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c silenceable) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.silenced.Load() {
			return n, err
		} else if err != nil {
			<-c.open.Done()
			return 0, err
		}
	}
}

func (c silenceable) Close() error {
	c.close()
	if c.silenced.Load() {
		return c.SetDeadline(time.Now()) // isolate closes it
	}
	return c.Conn.Close()
}

const rackedTopic = "orders"

func rackOf(broker int32) string { return fmt.Sprint("zone-", broker) }

func startRacked(t *testing.T, level formats.Level) *racked {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r := &racked{T: t, ctx: ctx, isolated: -1, links: map[net.Conn][2]int32{}}
	peers := map[int32]string{}
	var ports []*node.Ports
	for id := range int32(3) {
		p, err := node.Guard{}.Bind("127.0.0.1:0", "", "127.0.0.1:0")
		must(t, err)
		ports, peers[id], r.addrs = append(ports, p), p.RaftAddr(), append(r.addrs, p.Addr())
	}
	server, err := ports[0].OpenHTTP(node.HTTPConfig{Listen: "127.0.0.1:0"})
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	r.http.Addr = server.Addr()
	var starts errgroup.Group
	for id := range int32(3) {
		cfg := node.Config{ID: id, Dir: t.TempDir(), Peers: peers, Rack: rackOf(id), Dial: r.dialer(id), MaxLevel: level, Web: server}
		starts.Go(func() error {
			n, err := node.Start(ctx, cfg, ports[id])
			if err == nil {
				t.Cleanup(func() { must(t, n.Halt()) })
			}
			return err
		})
	}
	must(t, starts.Wait())
	r.client = brokertest.Client(t, r.addrs, kgo.DefaultProduceTopic(rackedTopic), kgo.ProducerLinger(0))
	created, err := (&kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: rackedTopic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1, 2}}},
	}}}).RequestWith(ctx, r.client)
	must(t, err)
	must(t, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	return r
}

func (r *racked) dialer(from int32) func(context.Context, int32, string) (net.Conn, error) {
	return func(ctx context.Context, to int32, addr string) (net.Conn, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.isolated == from || r.isolated == to {
			return nil, errors.New("no route")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err == nil {
			r.links[conn] = [2]int32{from, to}
			if from == 1 || to == 1 {
				open, cancel := context.WithCancel(r.ctx)
				conn = silenceable{conn, &r.silenced, open, cancel}
			}
		}
		return conn, err
	}
}

// isolate cuts a broker off from the others, but not from clients. -1 heals the network.
func (r *racked) isolate(broker int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isolated = broker
	for conn, ends := range r.links {
		if ends[0] == broker || ends[1] == broker {
			_ = conn.Close()
		}
	}
}

// produce writes a record whose value counts those before it.
func (r *racked) produce() {
	r.Helper()
	must(r.T, r.client.ProduceSync(r.ctx, kgo.StringRecord(strconv.Itoa(r.sent))).FirstErr())
	r.sent++
}

// settled waits until broker 0 leads a topic with all in sync, and returns its leader epoch.
func (r *racked) settled(topic string) (epoch int32) {
	r.Helper()
	conn := wiretest.Dial(r, r.addrs[0])
	wait.For(r, "broker 0 to lead", func() bool {
		found := wiretest.Ask[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 13, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).Topics[0].Partitions
		if len(found) == 0 {
			return false
		}
		epoch = found[0].LeaderEpoch
		return found[0].Leader == 0 && len(found[0].ISR) == 3
	})
	return epoch
}

func rackFetch(topic, rack string, epoch int32, offset int64) *kmsg.FetchRequest {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = epoch, offset, 1<<20
	req.Version, req.Rack, req.MinBytes = 12, rack, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func outcome(resp *kmsg.FetchResponse) string {
	switch p := resp.Topics[0].Partitions[0]; {
	case p.ErrorCode != 0:
		return kerr.TypedErrorForCode(p.ErrorCode).Message
	case p.PreferredReadReplica >= 0 && len(p.RecordBatches) == 0:
		return fmt.Sprint("go to ", p.PreferredReadReplica)
	case len(p.RecordBatches) > 0:
		return "records"
	}
	return "nothing"
}

func (r *racked) fetch(broker int32, req *kmsg.FetchRequest) string {
	r.Helper()
	conn := wiretest.Dial(r, r.addrs[broker])
	defer conn.Close()
	return outcome(wiretest.Ask[*kmsg.FetchResponse](conn, req))
}

// expect checks a fetch's outcome, unless a starved broker has lost the leadership since epoch.
func (r *racked) expect(epoch int32, what, got, want string) {
	r.Helper()
	if got != want && r.settled(rackedTopic) == epoch {
		r.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// refer waits until the leader sends a consumer to broker 1, and returns the leader epoch.
func (r *racked) refer(offset int64) (epoch int32) {
	r.Helper()
	wait.For(r, "a referral", func() bool {
		epoch = r.settled(rackedTopic)
		return r.fetch(0, rackFetch(rackedTopic, rackOf(1), epoch, offset)) == "go to 1"
	})
	return epoch
}

func TestWhoAnswersAFetchFromARack(t *testing.T) {
	r := startRacked(t, 0)
	r.produce()
	r.produce()
	epoch := r.refer(2)
	notLeader := kerr.NotLeaderForPartition.Message
	for what, c := range map[string]struct {
		broker int32
		rack   string
		epoch  int32
		offset int64
		want   string
	}{
		"no rack":                     {0, "", epoch, 0, "records"},
		"the leader's rack":           {0, rackOf(0), epoch, 0, "records"},
		"an unknown rack":             {0, "moon", epoch, 0, "records"},
		"past the leader's end":       {0, rackOf(1), epoch, 9, kerr.OffsetOutOfRange.Message},
		"the follower":                {1, rackOf(1), epoch, 0, "records"},
		"the rack as typed":           {1, " Zone-1 ", -1, 0, "records"},
		"at the follower's end":       {1, rackOf(1), epoch, 2, "nothing"},
		"past the follower's end":     {1, rackOf(1), epoch, 9, "go to 0"},
		"the follower, with no rack":  {1, "", epoch, 0, notLeader},
		"an old epoch":                {1, rackOf(1), epoch - 1, 0, notLeader},
		"an uninvited follower":       {2, rackOf(2), epoch, 0, "go to 0"},
		"another rack, with no epoch": {1, rackOf(2), -1, 0, notLeader},
	} {
		r.expect(epoch, what, r.fetch(c.broker, rackFetch(rackedTopic, c.rack, c.epoch, c.offset)), c.want)
	}

	admin := kadm.NewClient(r.client)
	deleted, err := admin.DeleteRecords(r.ctx, kadm.Offsets{rackedTopic: {0: {At: 1}}})
	must(t, errors.Join(err, deleted.Error()))
	r.expect(epoch, "a deleted record", r.fetch(1, rackFetch(rackedTopic, rackOf(1), epoch, 0)), "go to 0")

	// Each of these would outlast the test's connection, unless it is woken.
	poll := func(cause func()) string {
		conn, req := wiretest.Dial(t, r.addrs[1]), rackFetch(rackedTopic, rackOf(1), epoch, int64(r.sent))
		req.MaxWaitMillis, req.SessionEpoch = 60_000, 0
		conn.Send(req)
		cause()
		return outcome(wiretest.Receive[*kmsg.FetchResponse](conn, req))
	}
	r.expect(epoch, "a waiting fetch", poll(r.produce), "records")
	got := poll(func() { r.isolate(1) })
	r.isolate(-1)
	r.expect(epoch, "a fetch that waits at a follower that is cut off", got, "go to 0")

	epoch = r.refer(1)
	_, err = admin.AlterTopicConfigs(r.ctx, []kadm.AlterConfig{{Name: "delay.ms", Value: new("3600000")}}, rackedTopic)
	must(t, err)
	r.produce()
	r.expect(epoch, "a delayed record at the follower", r.fetch(1, rackFetch(rackedTopic, rackOf(1), epoch, 3)), "go to 0")
	r.expect(epoch, "a delayed record at the leader", r.fetch(0, rackFetch(rackedTopic, rackOf(1), epoch, 3)), "nothing")

	staging := delaymsg.Staging(rackedTopic)
	must(t, r.client.ProduceSync(r.ctx, &kgo.Record{Topic: staging, Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("9000000")}}}).FirstErr())
	wait.For(t, "the leader to serve staged records itself", func() bool {
		got := r.fetch(0, rackFetch(staging, rackOf(1), r.settled(staging), 0))
		if got == "go to 1" {
			t.Fatal("a follower serves a staging topic")
		}
		return got == "records"
	})
}

func TestNoFollowerServesRecordsOnceTheirDeletionIsAnswered(t *testing.T) {
	t.Parallel()
	t.Run("while it is in sync", func(t *testing.T) { deleteBesideASilentFollower(t, 3) })
	t.Run("just after the leader has given it up", func(t *testing.T) { deleteBesideASilentFollower(t, 2) })
}

func deleteBesideASilentFollower(t *testing.T, inSync int) {
	r := startRacked(t, 0)
	r.produce()
	epoch := r.refer(0)
	leader, follower := wiretest.Dial(t, r.addrs[0]), wiretest.Dial(t, r.addrs[1])
	r.silenced.Store(true)
	wait.For(t, "the in-sync replicas", func() bool {
		resp := wiretest.Ask[*kmsg.MetadataResponse](leader, &kmsg.MetadataRequest{Version: 13, Topics: []kmsg.MetadataRequestTopic{{Topic: new(rackedTopic)}}})
		return len(resp.Topics[0].Partitions[0].ISR) <= inSync
	})
	deleted := wiretest.Ask[*kmsg.DeleteRecordsResponse](leader, &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: rackedTopic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
	}}}).Topics[0].Partitions[0]
	got := outcome(wiretest.Ask[*kmsg.FetchResponse](follower, rackFetch(rackedTopic, rackOf(1), epoch, 0)))
	r.isolate(1)
	r.silenced.Store(false)
	if deleted.ErrorCode == kerr.NotLeaderForPartition.Code {
		t.Skip("a starved broker has lost the leadership")
	} else if deleted.ErrorCode != 0 || got == "records" {
		t.Fatalf("the deletion gave error code %d, and a fetch after it %q", deleted.ErrorCode, got)
	}
}

// lastServer notes which broker last gave a consumer records.
type lastServer struct{ broker chan int32 }

func (l lastServer) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	select {
	case l.broker <- from.NodeID:
	default:
	}
}

func TestAConsumerInARackReadsEachRecordOnceThroughFaults(t *testing.T) {
	r := startRacked(t, 0)
	served := lastServer{make(chan int32, 1)}
	consumer := brokertest.Client(t, r.addrs[2:], kgo.Rack(rackOf(1)), kgo.ConsumeTopics(rackedTopic), kgo.WithHooks(served),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxWait(100*time.Millisecond))
	readsFrom := func(what string, want func(broker int32) bool) {
		t.Helper()
		wait.For(t, what, func() bool {
			r.produce()
			fetches := consumer.PollFetches(r.ctx)
			must(t, fetches.Err())
			if got := fetches.Records(); len(got) != 1 || string(got[0].Value) != strconv.Itoa(r.sent-1) {
				t.Fatalf("%s: got %d records from %q on, want record %d", what, len(got), got[0].Value, r.sent-1)
			}
			return want(<-served.broker)
		})
	}
	near, far := func(broker int32) bool { return broker == 1 }, func(broker int32) bool { return broker != 1 }
	readsFrom("the follower", near)
	r.isolate(1)
	readsFrom("the leader, while the follower is cut off", far)
	r.isolate(-1)
	readsFrom("the follower again", near)
	r.isolate(0)
	readsFrom("its rack, while the old leader is cut off", near)
	r.isolate(-1)
	r.settled(rackedTopic)
	readsFrom("the follower of the returned leader", near)

	var move kadm.AlterPartitionAssignmentsReq
	move.Assign(rackedTopic, 0, []int32{0, 2})
	moved, err := kadm.NewClient(r.client).AlterPartitionAssignments(r.ctx, move)
	must(t, errors.Join(err, moved.Error()))
	readsFrom("the leader, once the follower is removed", far)
}

func TestABrokerThatIsCutOffStillNamesTheOthers(t *testing.T) {
	r := startRacked(t, 0)
	r.settled(rackedTopic)
	r.isolate(1)
	conn := wiretest.Dial(t, r.addrs[1])
	wait.For(t, "no leader, and three brokers to ask", func() bool {
		resp := wiretest.Ask[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 13, Topics: []kmsg.MetadataRequestTopic{{Topic: new(rackedTopic)}}})
		return len(resp.Topics[0].Partitions[0].OfflineReplicas) == 2 && len(resp.Brokers) == 3
	})
}

func TestFollowerReadsAndKafkasToolsWaitForTheUpgrade(t *testing.T) {
	r := startRacked(t, formats.Level1)
	r.produce()
	epoch := r.settled(rackedTopic)
	r.expect(epoch, "a fetch from a rack", r.fetch(0, rackFetch(rackedTopic, rackOf(1), epoch, 0)), "records")

	conn := wiretest.Dial(t, r.addrs[0])
	abort := wiretest.Ask[*kmsg.WriteTxnMarkersResponse](conn, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: rackedTopic, Partitions: []int32{0}}},
	}}}).Markers[0].Topics[0].Partitions[0]
	quorum := wiretest.Ask[*kmsg.DescribeQuorumResponse](conn, &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}).Topics[0].Partitions[0]
	if want := kerr.UnsupportedVersion.Code; abort.ErrorCode != want || quorum.ErrorCode != want {
		t.Fatalf("got %+v and %+v", abort, quorum)
	}
}

func TestTheSDKReadsInItsRack(t *testing.T) {
	r := startRacked(t, formats.Level2)
	r.settled(rackedTopic)
	c, err := consumer.New(r.ctx, consumer.Config{Brokers: r.addrs, Topics: []string{rackedTopic}, Group: "near", Rack: rackOf(2)})
	must(t, err)
	defer c.Close()
	wait.For(t, "the follower to serve a record", func() bool {
		r.produce()
		records, err := c.Poll(r.ctx)
		if must(t, err); len(records) != 1 || string(records[0].Value) != strconv.Itoa(r.sent-1) {
			t.Fatalf("record %d was read as %v", r.sent-1, records)
		}
		return r.http.Scrape(t).Sum("fetched_records_total", "broker=2") > 0
	})
}
