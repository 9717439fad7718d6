package shareapi_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// operator is a fixture whose queue has a dead-letter topic.
type operator struct {
	*fixture
	admin *admin.Client
	dead  string
}

func newOperator(f *fixture, dead string) *operator {
	f.configure(queuemsg.DeadLetters, dead)
	return &operator{f, admin.Wrap(f.client(client.OwnRequests())), dead}
}

func TestRedrive(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	for name, test := range map[string]func(*operator){
		"alone": testRedriveAlone, "once": testRedriveOnce, "concurrent": testRedriveConcurrently, "retention": testRedriveAfterRetention,
		"shared": testRedriveFromASharedTopic, "upgrade": testRedriveAfterAnUpgrade, "routing": testRedriveIgnoresRouting,
		"deletions": testRedriveAfterDeletions, "requests": testBadRedrives, "expiry": testRetentionPassesARedrive,
		"rewind": testRewindKeepsARedrive, "codec": testRedriveIntoACompressedTopic,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, cluster)
			test(newOperator(f, f.name+".dead"))
		})
	}
}

// receive takes so many records, checks that each is on its first attempt, and gives them a verdict.
func (o *operator) receive(count int, verdict kgo.AckStatus) (got []*kgo.Record) {
	o.Helper()
	m := o.join()
	for len(got) < count {
		p := m.fetch(int32(count-len(got)), time.Second)
		var offsets []int64
		for _, r := range decode(p) {
			for _, a := range p.AcquiredRecords {
				if a.FirstOffset <= r.Offset && r.Offset <= a.LastOffset {
					if got, offsets = append(got, r), append(offsets, r.Offset); a.DeliveryCount != 1 {
						o.Fatalf("offset %d came on attempt %d", r.Offset, a.DeliveryCount)
					}
				}
			}
		}
		if len(offsets) > 0 {
			m.ack(nil, verdict, offsets...)
		}
	}
	m.expect()
	m.close()
	o.awaitCounts("the dead letters", func(c queuemsg.Counts) bool { return c.Owed == 0 })
	return got
}

func (o *operator) expectKeys(want string, verdict kgo.AckStatus) {
	o.Helper()
	var keys []byte
	for _, r := range o.receive(len(want), verdict) {
		keys = append(keys, r.Key...)
	}
	if string(keys) != want {
		o.Fatalf("the worker got %q, want %q", keys, want)
	}
}

func (o *operator) kill(keys string) {
	o.Helper()
	o.produce(o.cl, keys)
	o.expectKeys(keys, kgo.AckReject)
}

func (o *operator) redrive(opts admin.RedriveOptions, want admin.RedriveReport) {
	o.Helper()
	if got, err := o.admin.Redrive(o.ctx, o.name, opts); err != nil || got != want {
		o.Fatalf("a redrive of %+v gave %+v, %v; want %+v", opts, got, err, want)
	}
}

func (o *operator) redriveAll(sent int) {
	o.Helper()
	o.redrive(admin.RedriveOptions{}, admin.RedriveReport{Sent: sent})
}

// expectLetters takes the key and the state of each.
func (o *operator) expectLetters(want string) {
	o.Helper()
	var got []string
	for q := (admin.LettersQuery{Count: 2}); ; {
		page, err := o.admin.DeadLetters(o.ctx, o.name, q)
		o.must(err)
		for _, l := range page.Letters {
			got = append(got, fmt.Sprintf("%s:%s", l.Key, l.State))
		}
		if q.After = page.Next; q.After == "" {
			break
		}
	}
	if strings.Join(got, " ") != want {
		o.Fatalf("the letters are %v, want %s", got, want)
	}
}

func (o *operator) expectCounts(waiting, outstanding, redriven int64) {
	o.Helper()
	var r admin.QueueReport
	wait.For(o, "complete counts", func() bool {
		var err error
		r, err = o.admin.Queue(o.ctx, o.name)
		return err == nil
	})
	if *r.Waiting != waiting || *r.Outstanding != outstanding || *r.Redriven != redriven {
		o.Fatalf("%d wait, %d are outstanding and %d redriven; want %d, %d and %d", *r.Waiting, *r.Outstanding, *r.Redriven, waiting, outstanding, redriven)
	}
}

func testRedriveAlone(o *operator) {
	original := &kgo.Record{Key: []byte{}, Value: bytes.Repeat([]byte("bill"), 500_000), Headers: []kgo.RecordHeader{
		{Key: "twice", Value: []byte("1")}, {Key: "twice"}, {Key: "x-dead-line", Value: []byte("noon")}, {Key: queuemsg.DeadOmitted, Value: []byte("its own")},
		{Key: "traceparent", Value: []byte("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")},
	}}
	o.must(o.client(kgo.ProducerBatchMaxBytes(4<<20)).ProduceSync(o.ctx, original).FirstErr()) // small once compressed
	other := *o.fixture
	other.name += "-other"
	other.configure(queuemsg.Start, "earliest")
	other.createGroup()
	bystander := o.join()
	bystander.fixture = &other
	bystander.expect("0")
	bystander.ack(nil, kgo.AckAccept, 0)

	o.receive(1, kgo.AckReject)
	o.redriveAll(1)
	if r, err := o.admin.Queue(o.ctx, other.name); err != nil || *r.Waiting != 0 {
		o.Errorf("the other queue is at %+v, %v", r, err)
	}
	// On the wire, a consumer gets no batch that it would have to skip, and no end that it cannot reach.
	expectFetch := func(offset, end int64, batches int) {
		o.Helper()
		for _, committed := range []bool{false, true} {
			p, err := inspect.Fetch(o.ctx, o.cl, o.topic(), 0, offset, 10<<20, committed)
			o.must(err)
			if len(p.RecordBatches) > 100*batches || p.HighWatermark != end || p.LastStableOffset != end {
				o.Fatalf("a fetch from %d has %d bytes, and ends at %d and %d", offset, len(p.RecordBatches), p.LastStableOffset, p.HighWatermark)
			}
		}
	}
	expectFetch(1, 1, 0)
	bystander.expect()
	got := o.receive(1, kgo.AckAccept)[0]
	if got.Key == nil || !bytes.Equal(got.Value, original.Value) || !reflect.DeepEqual(got.Headers, original.Headers) {
		o.Errorf("came back with key %q, %d bytes and %v", got.Key, len(got.Value), got.Headers)
	}

	// A reset to the end that clients are shown does not run it again.
	o.code("seeking", o.seek(1).ErrorCode, nil)
	o.join().expect()

	o.must(o.cl.ProduceSync(o.ctx, &kgo.Record{}).FirstErr())
	expectFetch(1, 3, 1)
	bystander.expect("2")
}

func testRedriveOnce(o *operator) {
	o.kill("abcd")
	o.expectCounts(0, 4, 0)
	o.redrive(admin.RedriveOptions{Letter: "0:2"}, admin.RedriveReport{Sent: 1})
	o.redrive(admin.RedriveOptions{Letter: "0:2"}, admin.RedriveReport{})
	o.expectLetters("a:outstanding b:outstanding c:redriven d:outstanding")
	o.redrive(admin.RedriveOptions{Count: 1}, admin.RedriveReport{Sent: 1})
	o.expectCounts(2, 2, 2)
	o.redriveAll(2)
	o.redriveAll(0)
	o.expectKeys("cabd", kgo.AckReject)

	o.expectCounts(0, 4, 4)
	o.expectLetters("a:redriven b:redriven c:redriven d:redriven c:outstanding a:outstanding b:outstanding d:outstanding")
	o.redriveAll(4)
	o.expectKeys("cabd", kgo.AckAccept)
	o.expectCounts(0, 0, 8)
}

func testRedriveConcurrently(o *operator) {
	const keys = "abcdefgh"
	o.kill(keys)
	var operators sync.WaitGroup
	var sent atomic.Int64
	for _, letter := range []string{"", "", "", "0:1", "0:1", "0:5", "0:7"} {
		operators.Go(func() {
			report, err := o.admin.Redrive(o.ctx, o.name, admin.RedriveOptions{Letter: letter})
			if sent.Add(int64(report.Sent)); err != nil {
				o.Error(err)
			}
		})
	}
	operators.Wait()
	var got []byte
	for _, r := range o.receive(len(keys), kgo.AckAccept) {
		got = append(got, r.Key...)
	}
	if slices.Sort(got); string(got) != keys || sent.Load() != int64(len(keys)) {
		o.Errorf("%d were sent, and the worker got %q", sent.Load(), got)
	}
}

func testRedriveAfterRetention(o *operator) {
	o.kill("ab")
	o.deleteRecords(2)
	o.redriveAll(2)
	// Retention waits for them, though no worker runs, and a later record has expired too.
	o.produce(o.cl, "c")
	o.alter(o.name, "retention.ms", "1")
	o.awaitCounts("retention to wait", func(c queuemsg.Counts) bool { return c.Held == 3 })
	o.expectKeys("abc", kgo.AckAccept)
}

func testRetentionPassesARedrive(o *operator) {
	awaitStart := func(want int64) {
		o.Helper()
		wait.For(o, fmt.Sprint("the log to start at ", want), func() bool {
			starts, err := kadm.NewClient(o.cl).ListStartOffsets(o.ctx, o.name)
			return err == nil && starts[o.name][0].Offset == want
		})
	}
	o.kill("a")
	o.redriveAll(1)
	o.expectKeys("a", kgo.AckAccept)
	o.alter(o.name, "retention.ms", "1")
	awaitStart(1) // the private batch waits for a public one
	o.produce(o.cl, "b")
	o.expectKeys("b", kgo.AckAccept)
	awaitStart(3)
}

// Once the originals are gone, clients are shown the same offset as the log's start and its end.
func testRewindKeepsARedrive(o *operator) {
	o.kill("ab")
	o.deleteRecords(2)
	o.redrive(admin.RedriveOptions{Count: 1}, admin.RedriveReport{Sent: 1})
	o.expectKeys("a", kgo.AckAccept)
	o.redriveAll(1)
	for _, offset := range []int64{0, 2} {
		o.code("seeking", o.seek(offset).ErrorCode, nil)
		o.expectCounts(1, 0, 2)
	}
	o.expectKeys("b", kgo.AckAccept)
}

func testRedriveIntoACompressedTopic(o *operator) {
	o.alter(o.name, "compression.type", "gzip")
	o.alter(o.name, "message.timestamp.type", "LogAppendTime")
	o.kill("ab")
	o.redriveAll(2)
	if p, err := inspect.Fetch(o.ctx, o.cl, o.topic(), 0, 2, 1<<20, false); err != nil || len(p.RecordBatches) > 0 || p.HighWatermark != 2 {
		o.Errorf("a consumer got %+v, %v", p, err)
	}
	o.expectKeys("ab", kgo.AckAccept)
}

func testRedriveFromASharedTopic(o *operator) {
	neighbour := newOperator(newFixture(o.T, o.cluster), o.dead)
	o.kill("a")
	neighbour.kill("x")
	o.kill("b")
	if _, err := o.admin.Redrive(o.ctx, o.name, admin.RedriveOptions{Letter: "0:1"}); !errors.Is(err, admin.ErrNotFound) {
		o.Errorf("another queue's letter gave %v", err)
	}
	o.redriveAll(2)
	o.expectKeys("ab", kgo.AckAccept)
	neighbour.expectLetters("x:outstanding")
	neighbour.redriveAll(1)
	neighbour.expectKeys("x", kgo.AckAccept)
}

func testRedriveAfterAnUpgrade(o *operator) {
	o.kill("abc")
	var progress kadm.Offsets
	progress.AddOffset(o.dead, 0, 2, -1)
	o.must(kadm.NewClient(o.cl).CommitAllOffsets(o.ctx, "redrive."+o.name, progress))
	o.expectLetters("a:redriven b:redriven c:outstanding")
	o.redrive(admin.RedriveOptions{Letter: "0:1"}, admin.RedriveReport{})
	o.redrive(admin.RedriveOptions{Letter: "0:2"}, admin.RedriveReport{Sent: 1})
	o.redriveAll(0)
	o.expectKeys("c", kgo.AckAccept)
	o.expectCounts(0, 0, 3)

	// The partition has taken the group's progress over.
	_, err := kadm.NewClient(o.cl).DeleteGroup(o.ctx, "redrive."+o.name)
	o.must(err)
	o.redriveAll(0)
}

func testRedriveIgnoresRouting(o *operator) {
	o.configure(queuemsg.Bindings, "order.*", queuemsg.Order, "key")
	job := func(key, name, value string) *kgo.Record {
		return &kgo.Record{Key: []byte(key), Headers: []kgo.RecordHeader{{Key: routing.KeyHeader, Value: []byte("order.paid")}, {Key: name, Value: []byte(value)}}}
	}
	o.must(o.cl.ProduceSync(o.ctx, job("e", queuemsg.ExpiresAt, fmt.Sprint(time.Now().Add(-time.Minute).UnixMilli())), job("i", queuemsg.JobID, "17")).FirstErr())
	o.expectKeys("i", kgo.AckReject)
	o.configure(queuemsg.Bindings, "audit.#")
	o.redriveAll(2)
	o.expectCounts(2, 0, 2)
	o.expectKeys("ei", kgo.AckAccept)
}

func testRedriveAfterDeletions(o *operator) {
	o.kill("ab")
	o.redrive(admin.RedriveOptions{Count: 1}, admin.RedriveReport{Sent: 1})
	o.expectKeys("a", kgo.AckAccept)
	requests := kadm.NewClient(o.cl)
	_, err := requests.DeleteGroup(o.ctx, o.name)
	o.must(err)
	if _, err := o.admin.Redrive(o.ctx, o.name, admin.RedriveOptions{}); !errors.Is(err, kerr.PolicyViolation) {
		o.Fatalf("a redrive to a deleted queue gave %v", err)
	}

	// The new queue's counts are its own, and the old one's letters still come back once.
	o.code("seeking", o.seek(2).ErrorCode, nil)
	o.redriveAll(1)
	o.expectKeys("b", kgo.AckReject)
	o.expectCounts(0, 1, 0)

	_, err = requests.DeleteTopic(o.ctx, o.name)
	o.must(err)
	brokertest.CreateTopic(o, o.cluster.Addrs(), o.name, 1, nil)
	o.admin = admin.Wrap(o.client(client.OwnRequests()))
	wait.For(o, "the letters to be orphans", func() bool {
		report, err := o.admin.Redrive(o.ctx, o.name, admin.RedriveOptions{})
		return err == nil && report == admin.RedriveReport{Orphaned: 3}
	})
}

func testBadRedrives(o *operator) {
	o.kill("a")
	cl := o.client(client.OwnRequests())
	dead, err := inspect.Topic(o.ctx, kadm.NewClient(cl), o.dead)
	o.must(err)
	var b batch.Builder
	b.Add(batch.Record{})
	records := b.Finish(0)
	for name, c := range map[string]struct {
		edit func(*queuemsg.RedriveRequest)
		want error
	}{
		"another topic's id":   {func(r *queuemsg.RedriveRequest) { r.Topic = o.dead }, kerr.UnknownTopicID},
		"another mailbox's id": {func(r *queuemsg.RedriveRequest) { r.From.Topic = o.name }, kerr.UnknownTopicID},
		"no such partition":    {func(r *queuemsg.RedriveRequest) { r.Partition = 1 }, kerr.UnknownTopicOrPartition},
		"no letters":           {func(r *queuemsg.RedriveRequest) { r.Send.Offsets = nil }, kerr.InvalidRequest},
		"outside the range":    {func(r *queuemsg.RedriveRequest) { r.Send.Offsets[0] = 5 }, kerr.InvalidRequest},
		"a letter twice":       {func(r *queuemsg.RedriveRequest) { r.Send.Earlier = []int64{0} }, kerr.InvalidRequest},
		"too few records":      {func(r *queuemsg.RedriveRequest) { r.Send.Offsets = []int64{0, 1} }, kerr.InvalidRequest},
		"a torn batch":         {func(r *queuemsg.RedriveRequest) { r.Send.Records = records[:30] }, kerr.CorruptMessage},
	} {
		req := &queuemsg.RedriveRequest{
			Queue: []byte(o.name), Topic: o.name, TopicID: o.id, From: queuemsg.Mailbox{Topic: o.dead, TopicID: dead.ID},
			Send: &queuemsg.Redrive{Range: queuemsg.Range{End: 5}, Offsets: []int64{0}, Records: records},
		}
		c.edit(req)
		if _, err := client.AskRedrive(o.ctx, cl, o.topic().Partitions[0].Leader, req); !errors.Is(err, c.want) {
			o.Errorf("%s gave %v, want %v", name, err, c.want)
		}
	}
	o.expectLetters("a:outstanding")
}
