package worker_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// ranked is a queue of two topics, whose records have the values u and b.
type ranked struct {
	worker.Config
	t            *testing.T
	ctx          context.Context
	cl           *kgo.Client
	urgent, bulk string
	partitions   map[string]int
}

// rankedOn puts each partition of the two topics on one broker, which so leads it.
func rankedOn(t *testing.T, urgent, bulk []int32) *ranked {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	id := rand.Text()
	q := &ranked{t: t, ctx: ctx, urgent: "u" + id, bulk: "b" + id, cl: brokertest.Client(t, brokers, kgo.RecordPartitioner(kgo.ManualPartitioner()))}
	q.Config = worker.Config{
		Brokers: brokers, Queue: "q" + id, Topics: []string{q.bulk, q.urgent}, Priority: []string{q.urgent, q.bulk},
		OnError: func(err error) { t.Error(err) },
	}
	q.partitions = map[string]int{q.urgent: len(urgent), q.bulk: len(bulk)}
	req := kmsg.NewPtrCreateTopicsRequest()
	for name, leaders := range map[string][]int32{q.urgent: urgent, q.bulk: bulk} {
		topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
		for i, leader := range leaders {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: []int32{leader}})
		}
		req.Topics = append(req.Topics, topic)
	}
	resp, err := req.RequestWith(ctx, q.cl)
	if err != nil || resp.Topics[0].ErrorCode != 0 || resp.Topics[1].ErrorCode != 0 {
		t.Fatal(resp, err)
	}
	return q
}

func (q *ranked) fill(topic string, count int) {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i % q.partitions[topic]), Value: []byte(topic[:1])}
	}
	if err := q.cl.ProduceSync(q.ctx, records...).FirstErr(); err != nil {
		q.t.Error(err)
	}
}

// take returns the values that one worker handles, in order, with a ' for each earlier attempt.
func (q *ranked) take(count int, handler worker.Handler) string {
	q.Limit = count
	return strings.Join(run(q.ctx, q.t, q.Config, handler), "")
}

var layouts = map[string][2][]int32{
	"one broker": {{1}, {1}}, "apart": {{1}, {2, 3}}, "everywhere": {{1, 2, 3}, {1, 2, 3}},
}

func TestUrgentJobsGoAheadOfABacklog(t *testing.T) {
	t.Parallel()
	for name, leaders := range layouts {
		t.Run(name, func(t *testing.T) {
			q := rankedOn(t, leaders[0], leaders[1])
			q.fill(q.bulk, 100_000)
			q.fill(q.urgent, 200)
			if got := q.take(230, accept); got != strings.Repeat("u", 200)+strings.Repeat("b", 30) {
				t.Errorf("handled %s", got)
			}
		})
	}
}

func TestUrgentJobsOvertakeThoseFetchedAhead(t *testing.T) {
	t.Parallel()
	for name, leaders := range layouts {
		t.Run(name, func(t *testing.T) {
			q := rankedOn(t, leaders[0], leaders[1])
			q.fill(q.bulk, 1000)
			q.MaxAttempts, q.Lock = 1, 1500*time.Millisecond
			handled := 0
			got := q.take(100, func(ctx context.Context, _ worker.Record) error {
				switch handled++; handled {
				case 30: // by now bulk jobs wait in the worker
					q.fill(q.urgent, 40)
					notify.Sleep(ctx, 2*worker.DrainedFor, nil) // slow work, which outlasts what the worker knows
				case 50:
					notify.Sleep(ctx, q.Lock*5/4, nil) // and the locks of those that wait
				}
				return nil
			})
			if got != strings.Repeat("b", 30)+strings.Repeat("u", 40)+strings.Repeat("b", 30) {
				t.Errorf("handled %s", got)
			}
			q.Concurrency = 50 // with one attempt each, a job that had lost it would be missing
			if rest := q.take(940, accept); rest != strings.Repeat("b", 940) {
				t.Errorf("then handled %s", rest)
			}
		})
	}
}

func TestTopicsTakeTurnsByWeight(t *testing.T) {
	t.Parallel()
	for name, leaders := range layouts {
		t.Run(name, func(t *testing.T) {
			q := rankedOn(t, leaders[0], leaders[1])
			q.Priority, q.Weights = nil, map[string]int{q.urgent: 4, q.bulk: 1}
			q.fill(q.bulk, 500)
			q.fill(q.urgent, 80)
			got := q.take(120, accept)
			for i := 0; i < 100; i += 20 {
				if n := strings.Count(got[i:i+20], "b"); n != 4 {
					t.Fatalf("%d of the 20 from job %d on are bulk: %s", n, i, got)
				}
			}
			if got[100:] != strings.Repeat("b", 20) {
				t.Errorf("once one topic is empty: %s", got[100:])
			}
		})
	}
}

func TestABusyWorkerKeepsNoUrgentJobFromAFreeOne(t *testing.T) {
	q := rankedOn(t, []int32{1, 2, 3}, []int32{1, 2, 3})
	var stuck, urgent atomic.Int32
	release := make(chan struct{})
	defer close(release)
	q.fill(q.bulk, 300)
	for range 2 {
		handled := 0
		deploy(q.ctx, t, q.Config, func(context.Context, worker.Record) error {
			if handled++; handled == 20 { // quick work before it has the worker fetch ahead
				stuck.Add(1)
				<-release
			}
			return nil
		})
	}
	wait.For(t, "two busy workers", func() bool { return stuck.Load() == 2 })
	q.fill(q.urgent, 60)
	deploy(q.ctx, t, q.Config, func(_ context.Context, r worker.Record) error {
		if r.Topic == q.urgent && r.Attempt == 1 {
			urgent.Add(1)
		}
		return nil
	})
	wait.For(t, "every urgent job", func() bool { return urgent.Load() == 60 })
}

func TestABrokerThatIsDownHoldsUpNoOtherRank(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	cl := brokertest.Client(t, cluster.Addrs())
	req := kmsg.NewPtrCreateTopicsRequest()
	for name, leader := range map[string]int32{"urgent": 1, "bulk": 2} {
		req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1,
			ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{leader}}}})
	}
	if _, err := req.RequestWith(t.Context(), cl); err != nil {
		t.Fatal(err)
	}
	var bulk []*kgo.Record
	for range 50 {
		bulk = append(bulk, &kgo.Record{Topic: "bulk"})
	}
	if err := cl.ProduceSync(t.Context(), bulk...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stop := sync.OnceValue(func() error { return cluster.StopNode(1) })
	cfg := worker.Config{Brokers: cluster.Addrs(), Queue: "q", Topics: []string{"urgent", "bulk"}, Priority: []string{"urgent"}, Limit: 50}
	if seen := run(ctx, t, cfg, func(context.Context, worker.Record) error { return stop() }); len(seen) != 50 || stop() != nil {
		t.Errorf("handled %d jobs; stopping the broker gave %v", len(seen), stop())
	}
}

func TestABrokerRanksItsPartitionsForAnyClient(t *testing.T) {
	q := rankedOn(t, []int32{2, 2}, []int32{2, 2})
	q.fill(q.bulk, 1000)
	q.fill(q.urgent, 200)
	op := operator{t, q.cl, q.Queue}
	op.set(queuemsg.Start, new("earliest"))
	op.set(queuemsg.Priority, new(" "+q.urgent+" , "+q.bulk))
	other := brokertest.Client(t, brokers, kgo.ShareGroup(q.Queue), kgo.ConsumeTopics(q.Topics...), kgo.ShareMaxRecords(10), kgo.ShareMaxRecordsStrict())
	poll := func(count int) (got string) {
		for len(got) < count && q.ctx.Err() == nil {
			other.PollFetches(q.ctx).EachRecord(func(r *kgo.Record) { got += string(r.Value) })
		}
		return got
	}
	if got := poll(100); got != strings.Repeat("u", 100) {
		t.Errorf("strictly, got %s", got)
	}
	op.set(queuemsg.Priority, new(q.urgent+":1,"+q.bulk+":3"))
	if got := poll(240)[40:]; strings.Count(got, "u") < 40 || strings.Count(got, "u") > 60 { // the first may have been on their way
		t.Errorf("at 1 to 3, got %s", got)
	}
}

func TestBadPriorities(t *testing.T) {
	ctx, cfg := queueOf(t)
	name := cfg.Topics[0]
	for want, edit := range map[string]func(*worker.Config){
		"not both":             func(c *worker.Config) { c.Priority, c.Weights = c.Topics, map[string]int{name: 1} },
		`"other" is ranked`:    func(c *worker.Config) { c.Priority = []string{"other"} },
		"is ranked twice":      func(c *worker.Config) { c.Priority = slices.Repeat(c.Topics, 2) },
		"must be 1 to 10000, ": func(c *worker.Config) { c.Weights = map[string]int{name: 0} },
	} {
		bad := cfg
		edit(&bad)
		if err := worker.Run(ctx, bad, accept); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	cl := brokertest.Client(t, brokers)
	for value, want := range map[string]string{"a:1,b": "every topic or to none", "a=9,b=1": "only ASCII letters", "a:x": `not "x"`} {
		err := client.SetGroupSettings(ctx, cl, cfg.Queue, map[string]*string{queuemsg.Priority: &value})
		if !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", value, err, want)
		}
	}
}
