package shareapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestStarts(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	for name, test := range map[string]struct {
		run   func(*fixture)
		start string
	}{
		"in an added partition":             {testAddedPartition, "latest"},
		"in a partition that nobody read":   {testUnreadPartitionCounts, "earliest"},
		"when a member subscribes":          {testSubscriptionFixesTheStart, "latest"},
		"in a topic made after subscribing": {testAwaitedTopic, "latest"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.run(newFixture(t, cluster, queuemsg.Start, test.start))
		})
	}
}

func (f *fixture) grow(by int) {
	f.Helper()
	grown, err := kadm.NewClient(f.cl).CreatePartitions(f.ctx, by, f.name)
	f.must(err)
	f.must(grown.Error())
}

func (f *fixture) write(topic string, partition int32, count int) {
	f.Helper()
	cl := f.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for range count {
		f.must(cl.ProduceSync(f.ctx, &kgo.Record{Topic: topic, Partition: partition}).FirstErr())
	}
}

func (f *fixture) expectWaiting(want int64) {
	f.Helper()
	report, err := admin.Wrap(f.cl).Queue(f.ctx, f.name)
	if f.must(err); *report.Waiting != want {
		f.Fatalf("%d records wait, want %d: %+v", *report.Waiting, want, report.Partitions)
	}
}

func testAddedPartition(f *fixture) {
	f.grow(1)
	f.write(f.name, 1, 2) // before the queue, and so not for it
	f.join().awaitStart()
	f.write(f.name, 1, 1)
	f.grow(1)
	f.write(f.name, 2, 2)
	f.expectWaiting(3)
	f.joinAt(2).expect("0", "1")
	f.joinAt(1).expect("2")
}

// awaitStart fetches until the queue has state.
func (m *member) awaitStart() {
	m.Helper()
	wait.For(m, "the queue to start", func() bool {
		m.expect()
		start, _, _ := m.describe()
		return start >= 0
	})
}

func testUnreadPartitionCounts(f *fixture) {
	f.grow(2)
	for partition := range int32(3) {
		f.write(f.name, partition, 2)
	}
	f.join().take("0")
	f.expectWaiting(5)
}

func (f *fixture) heartbeat(cl *kgo.Client, epoch int32, topics ...string) *kmsg.ShareGroupHeartbeatResponse {
	f.Helper()
	beat := &kmsg.ShareGroupHeartbeatRequest{GroupID: f.name, MemberID: "m", MemberEpoch: epoch, SubscribedTopicNames: topics}
	resp := ask[*kmsg.ShareGroupHeartbeatResponse](f, cl, beat)
	f.code("a heartbeat", resp.ErrorCode, nil)
	return resp
}

func testSubscriptionFixesTheStart(f *fixture) {
	f.produce(f.cl, "a")
	f.heartbeat(f.cl, 0, f.name)
	f.produce(f.cl, "b")
	f.expectWaiting(1)
	f.join().expect("1")
}

func testAwaitedTopic(f *fixture) {
	later := f.name + "-later"
	epoch := f.heartbeat(f.cl, 0, later).MemberEpoch
	brokertest.CreateTopic(f, f.cluster.Addrs(), later, 1, nil)
	f.write(later, 0, 2)
	wait.For(f, "an assignment", func() bool {
		resp := f.heartbeat(f.cl, epoch)
		epoch = resp.MemberEpoch
		return resp.Assignment != nil && len(resp.Assignment.TopicPartitions) > 0
	})
	f.expectWaiting(2)
}

// Or else whoever may describe a topic could make it fill the disks.
func TestOnlyAReaderBringsAQueueIntoATopic(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWithAuth(t).Addrs()
	f := &fixture{T: t, ctx: t.Context(), name: "q", cl: brokertest.Client(t, addrs, brokertest.As(access.Admin))}
	_, err := kadm.NewClient(f.cl).CreateTopics(f.ctx, 1, -1, nil, "read", "seen")
	f.must(err)
	brokertest.AddUser(t, addrs, "u", brokertest.Allow(access.Group, "q", access.Read),
		brokertest.Allow(access.Topic, "read", access.Read), brokertest.Allow(access.Topic, "seen", access.Describe))
	f.heartbeat(brokertest.Client(t, addrs, brokertest.As("u")), 0, "read", "seen")
	report, err := admin.Wrap(f.cl).Queue(f.ctx, "q")
	if f.must(err); len(report.Partitions) != 1 || report.Partitions[0].Topic != "read" {
		t.Errorf("the queue is in %+v", report.Partitions)
	}
}
