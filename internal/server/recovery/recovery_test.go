package recovery_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

func (r *rig) delay(topic, value string, delay time.Duration) {
	r.Helper()
	r.must(r.client().ProduceSync(r.ctx, &kgo.Record{
		Topic: delaymsg.Staging(topic), Value: []byte(value),
		Headers: []kgo.RecordHeader{{Key: delaymsg.Delay, Value: fmt.Append(nil, delay.Milliseconds())}},
	}).FirstErr())
}

// begin opens a transaction that would outlast the test, and writes to it.
func (r *rig) begin(id, topic, value string) *kgo.Client {
	r.Helper()
	cl := r.client(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	r.must(cl.BeginTransaction())
	r.produce(cl, topic, value)
	return cl
}

func (r *rig) transact(id, topic, value string) {
	r.Helper()
	cl := r.begin(id, topic, value)
	defer cl.Close()
	r.must(cl.EndTransaction(r.ctx, kgo.TryCommit))
}

// stage puts a group's offset into the open transaction of cl.
func (r *rig) stage(cl *kgo.Client, id, group, topic string, offset int64) {
	r.Helper()
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	var err error
	req.ProducerID, req.ProducerEpoch, err = cl.ProducerID(r.ctx)
	r.must(err)
	req.TransactionalID, req.Group = id, group
	req.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}}
	resp, err := req.RequestWith(r.ctx, cl)
	r.must(err)
	r.must(kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

func (r *rig) expectTransactionsToWait(id string) {
	r.Helper()
	cl, req := r.client(), kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &id, 1000
	wait.For(r, "the coordinator's refusal", func() bool {
		return slices.ContainsFunc(cl.SeedBrokers(), func(b *kgo.Broker) bool {
			resp, err := req.RequestWith(r.ctx, b)
			if err == nil && resp.ErrorCode == 0 {
				r.Fatal("a transactional producer has started before the recovery has finished")
			}
			return err == nil && resp.ErrorCode == kerr.CoordinatorLoadInProgress.Code
		})
	})
}

// work takes records from a queue until it has seen the last one wanted.
func (r *rig) work(topic string, want ...string) {
	r.Helper()
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	var (
		mu  sync.Mutex
		got []string
	)
	r.must(worker.Run(ctx, worker.Config{Brokers: r.addrs(), Queue: "workers", Topics: []string{topic}}, func(_ context.Context, record worker.Record) error {
		mu.Lock()
		defer mu.Unlock()
		if got = append(got, string(record.Value)); len(got) == len(want) {
			stop()
		}
		return nil
	}))
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Fatalf("the queue gave %q, want %q", got, want)
	}
}

// awaitFollowers returns once all that was written is on every replica. It cannot ask, so it
// restarts the brokers: a replica is in sync with a new leader only when it has its whole log.
func (r *rig) awaitFollowers(ids ...int32) {
	r.Helper()
	r.stop(ids...)
	r.start(ids...)
	r.awaitBalanced(len(ids))
}

func TestOneSurvivorOfThree(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, false, nil)
	for _, topic := range []string{"orders", "ledger", "later", "jobs"} {
		r.create(topic, 2, 3, 1)
	}
	r.produce(r.client(), "orders", "a", "b")
	r.commit("readers", "orders", 1)
	r.transact("teller", "ledger", "committed")
	r.delay("later", "released", 0)
	r.expect("later", 0, "released")
	r.produce(r.client(), "jobs", "done")
	r.work("jobs", "done")
	r.produce(r.client(), "jobs", "waiting")
	open := r.begin("clerk", "ledger", "left open")
	r.stage(open, "clerk", "readers", "orders", 2)
	r.delay("later", "held", 3*time.Second)
	r.awaitFollowers(1, 2, 3)

	operator := r.operator("")
	for _, refused := range []struct {
		stop, lost []int32
		want       string
	}{
		{nil, []int32{9}, "broker 9 is not in the cluster"},
		{nil, []int32{2, 3}, "is running"},
		{[]int32{3}, []int32{3}, "nothing has lost its majority"},
		{[]int32{2}, []int32{3}, "broker 2 is down"},
		{nil, []int32{1, 2, 3}, "broker 1 is running"},
	} {
		r.stop(refused.stop...)
		wait.For(t, "the refusal "+refused.want, func() bool {
			_, err := inspect.PlanRecovery(r.ctx, r.operator(""), refused.lost)
			return err != nil && strings.Contains(err.Error(), refused.want)
		})
		if err := inspect.Recover(r.ctx, r.operator(""), refused.lost); err == nil || !strings.Contains(err.Error(), refused.want) {
			t.Fatalf("recovering without %v: %v, want %q", refused.lost, err, refused.want)
		}
	}

	plan := r.plan(operator, 2, 3)
	orders := r.planned(plan, "orders")
	if plan.Controller.Outcome != clustermsg.MayLose || len(plan.Partitions) != 35 || *orders.From != 1 || *orders.End != 2 {
		t.Fatalf("the plan is %+v", plan)
	}
	if layout, err := inspect.Layout(r.ctx, operator); err != nil || layout.Leader >= 0 || len(layout.Brokers) != 3 {
		t.Fatalf("the plan has changed the cluster: %+v, %v", layout, err)
	}
	r.must(r.recover(operator, 2, 3))
	if !r.plan(operator, 2, 3).Done {
		t.Error("there is more to do after the recovery")
	}
	r.must(r.recover(operator, 2, 3))

	if next := r.produce(r.client(), "orders", "c"); next.Offset != *orders.Next {
		t.Errorf("the next record is at %d, and the plan said %d", next.Offset, *orders.Next)
	}
	if err := open.EndTransaction(r.ctx, kgo.TryCommit); err == nil {
		t.Error("a transaction from before the recovery has committed")
	}
	r.transact("teller", "ledger", "afterwards")
	r.expect("later", 0, "released", "held")
	r.delay("later", "new", 0)
	r.produce(r.client(), "jobs", "x-new")
	r.work("jobs", "waiting", "x-new")
	expectAll := func() {
		r.expect("orders", 0, "a", "b", "c")
		r.expect("ledger", 0, "committed", "afterwards")
		r.expect("later", 0, "released", "held", "new")
		r.expectCommitted("readers", "orders", 1)
	}
	expectAll()

	// The lost brokers are a majority of the old cluster, and have their folders.
	r.launch(2, 3)
	for _, id := range []int32{2, 3} {
		m := r.brokers[id]
		if <-m.started; m.err == nil {
			m.err = <-m.node.Failed()
		}
		if !strings.Contains(m.err.Error(), "was given up as lost") {
			t.Fatalf("broker %d came back with %v", id, m.err)
		}
	}
	r.stop(2, 3)

	r.join(1, 4, 5)
	for _, b := range r.awaitBalanced(3).Brokers {
		if b.Replicas != 35 || !b.Voter {
			t.Errorf("broker %+v should vote, and hold all 35 partitions", b)
		}
	}
	r.stop(1)
	expectAll()
}

func TestSurvivorThatIsBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, false, nil)
	r.create("orders", 2, 3, 1)
	r.create("later", 2, 3, 1)
	r.produce(r.client(), "orders", "kept")
	r.transact("teller", "orders", "committed")
	r.create("moved", 2, 3)
	r.awaitFollowers(1, 2, 3)
	old := r.backUp(1)

	moves, err := kadm.NewClient(r.client()).AlterPartitionAssignments(r.ctx, kadm.AlterPartitionAssignmentsReq{"moved": {0: {2, 3, 1}}})
	r.must(errors.Join(err, moves.Error()))
	r.awaitBalanced(3)
	r.create("unknown", 2, 3, 1)
	r.produce(r.client(), "unknown", "stray")
	r.produce(r.client(), "orders", "also kept")
	for range 3 {
		r.transact("teller", "orders", "again")
		r.delay("later", "early", 0)
	}
	r.delay("later", "end", 0)
	r.expect("later", 0, "early", "early", "early", "end")
	r.stage(r.begin("forgotten", "orders", "left open"), "forgotten", "readers", "orders", 7)
	r.awaitFollowers(1, 2, 3)
	r.stop(1)
	lostRecord := r.produce(r.client(), "orders", "lost")
	r.commit("ahead", "orders", lostRecord.Offset+1)
	r.stop(2, 3)

	// Its controller and transactions go back in time, and its other replicas stay.
	r.replaceReplicas(1, old, "controller.", "__transaction_state-")
	r.launch(1)
	operator := r.operator("")
	plan := r.plan(operator, 2, 3)
	if len(plan.Strays) != 3 {
		t.Fatalf("the strays are %v, want those of moved, of unknown and of the staging topic", plan.Strays)
	}
	if got := r.planned(plan, "moved").Outcome; got != clustermsg.Empty {
		t.Errorf("the outcome of a partition whose one replica is set aside is %s", got)
	}
	r.must(r.recover(operator, 2, 3))
	r.await(1)
	for _, stray := range plan.Strays {
		if _, err := os.Stat(stray.Folder); err != nil {
			t.Error(err)
		}
	}

	r.create("unknown", 1)
	r.produce(r.client(), "unknown", "fresh")
	r.expect("unknown", 0, "fresh")
	next := r.produce(r.client(), "orders", "new")
	if next.Offset <= lostRecord.Offset || next.ProducerID <= lostRecord.ProducerID || next.LeaderEpoch < lostRecord.LeaderEpoch {
		t.Errorf("%+v reuses a number of %+v", next, lostRecord)
	}
	r.transact("teller", "orders", "last")
	r.expect("orders", 0, "kept", "committed", "also kept", "again", "again", "again", "new", "last")
	r.expect("orders", lostRecord.Offset+1, "new", "last")
	r.commit("readers", "orders", 1)
	r.expectCommitted("readers", "orders", 1)
	r.delay("later", "late", 0)
	r.expect("later", 0, "early", "early", "early", "end", "late")
}

// replaceReplicas gives a stopped broker those of another folder whose names have the prefixes.
func (r *rig) replaceReplicas(id int32, from string, prefixes ...string) {
	r.Helper()
	replicas, err := os.ReadDir(from + "/groups")
	r.must(err)
	for _, replica := range replicas {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(replica.Name(), prefix) }) {
			to := r.brokers[id].cfg.Dir + "/groups/" + replica.Name()
			r.must(os.RemoveAll(to))
			r.must(os.Rename(from+"/groups/"+replica.Name(), to))
		}
	}
}

func TestStagingPartitionBehindItsTarget(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, false, nil)
	r.create("later", 1, 2, 3)
	r.delay("later", "0", 0)
	r.expect("later", 0, "0")
	r.awaitFollowers(1, 2, 3)
	old := r.backUp(1)
	want := []string{"0", "1", "2", "3"}
	for _, value := range want[1:] {
		r.delay("later", value, 0)
	}
	r.expect("later", 0, want...)
	r.awaitFollowers(1, 2, 3)
	r.stop(1, 2, 3)
	r.replaceReplicas(1, old, delaymsg.Staging("later"))

	r.launch(1)
	r.plan(r.operator(""), 2, 3)
	r.must(r.recover(r.operator(""), 2, 3))
	r.delay("later", "new", 0)
	r.expect("later", 0, append(want, "new")...)
}

func TestTwoSurvivorsOfFiveWithRestartsBetweenSteps(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, true, nil)
	brokertest.AddUser(t, r.addrs(), "operator", brokertest.Allow(access.Cluster, access.ClusterName, access.Alter))
	brokertest.AddUser(t, r.addrs(), "watcher", brokertest.Allow(access.Cluster, access.ClusterName, access.Describe))
	outcomes := map[string]clustermsg.Outcome{}
	for _, topic := range []struct {
		name     string
		replicas []int32
		outcome  clustermsg.Outcome
	}{
		{"safe", []int32{3, 1, 2}, clustermsg.Unharmed},
		{"pair", []int32{3, 1}, clustermsg.Whole},
		{"wide", []int32{3, 4, 5, 1, 2}, clustermsg.MayLose},
		{"gone", []int32{3, 4, 5}, clustermsg.Empty},
	} {
		r.create(topic.name, topic.replicas...)
		r.produce(r.client(), topic.name, "old")
		outcomes[topic.name] = topic.outcome
	}
	r.delay("gone", "never", time.Hour)
	r.begin("clerk", "safe", "left open")
	r.awaitBalanced(5)
	// Only broker 2 survives with these.
	r.stop(1)
	r.create("newest", 3, 4, 2)
	r.produce(r.client(), "wide", "newer")
	r.stop(5)
	r.produce(r.client(), "wide", "newest")
	r.create("witness", 2)
	r.stop(2, 3, 4)

	r.launch(1, 2)
	plan := r.plan(r.operator("operator"), 3, 4, 5)
	for topic, want := range outcomes {
		if got := r.planned(plan, topic).Outcome; got != want {
			t.Errorf("the outcome of %s is %s, want %s", topic, got, want)
		}
	}
	if *plan.Controller.From != 2 || *r.planned(plan, "wide").From != 2 {
		t.Errorf("the plan does not take broker 2's replicas: %+v", plan)
	}
	report, err := admin.Wrap(r.operator("watcher")).Cluster(r.ctx)
	if err != nil || report.Controller != nil || len(report.Voters) != 5 || report.Leaderless < 35 || !report.Brokers[1].Up || report.Brokers[2].Up {
		t.Errorf("without a controller, the status is %+v, %v", report, err)
	}
	if err := inspect.Recover(r.ctx, r.operator("watcher"), plan.Lost); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("a user who may only describe the cluster got %v", err)
	}
	if err := inspect.Recover(r.ctx, r.operator("stranger"), plan.Lost); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("an unknown user got %v", err)
	}
	// An ordinary client is kept waiting, and is served in the end.
	early := r.clientOf(access.Admin)
	produced := make(chan error, 1)
	early.Produce(r.ctx, &kgo.Record{Topic: "witness", Value: []byte("patient")}, func(_ *kgo.Record, err error) { produced <- err })

	for _, step := range []string{"recovering the controller", "recovering the partitions", "ending transactions", "finishing"} {
		r.cutBefore.Store(step)
		if err := r.recover(r.operator("operator"), 3, 4, 5); !errors.Is(err, kerr.OperationNotAttempted) {
			t.Fatalf("cut short before %s: %v", step, err)
		}
		if step == "recovering the controller" {
			continue // which would close the waiting client's connection
		} else if step == "recovering the partitions" {
			r.must(<-produced)
		}
		r.stop(1, 2)
		r.launch(1, 2)
		if step == "ending transactions" {
			r.await(1, 2)
			r.expectTransactionsToWait("clerk")
		}
		if plan := r.plan(r.operator("operator"), 3, 4, 5); !plan.Begun || plan.Done {
			t.Fatalf("cut short before %s, the plan is %+v", step, plan)
		}
	}
	r.cutBefore.Store("")
	r.must(r.recover(r.operator("operator"), 3, 4, 5))
	r.await(1, 2)

	for topic, want := range map[string]int64{"pair": 1, "wide": *r.planned(plan, "wide").Next} {
		if got := r.produce(r.client(), topic, "new").Offset; got != want {
			t.Errorf("%s goes on at %d, want %d", topic, got, want)
		}
	}
	if got := r.produce(r.client(), "gone", "new").Offset; got < 1e15 {
		t.Errorf("the partition that was lost whole goes on at %d", got)
	}
	r.delay("gone", "delayed", 0)
	r.transact("clerk", "safe", "new")
	r.expect("pair", 0, "old", "new")
	r.join(1, 6)
	r.awaitBalanced(3, "wide")
	r.stop(2)
	r.expect("safe", 0, "old", "new")
	r.expect("wide", 0, "old", "newer", "newest", "new")
	r.expect("gone", 1, "new", "delayed")
	topics, err := kadm.NewClient(r.client()).ListTopics(r.ctx)
	r.must(err)
	for topic, want := range map[string]int{"safe": 3, "pair": 2, "wide": 3, "gone": 3, "newest": 3, "witness": 1} {
		if got := topics[topic].Partitions[0].Replicas; len(got) != want {
			t.Errorf("%s has the replicas %v, want %d", topic, got, want)
		}
	}
}

// With a controller and a majority of the brokers, a partition can still have lost its own.
func TestPartitionsAloneLoseTheirMajority(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, false, nil)
	r.create("orders", 1, 4, 5)
	r.produce(r.client(), "orders", "old")
	var open []*kgo.Client // some of whose coordinators keep their majority
	for i := range 6 {
		open = append(open, r.begin(fmt.Sprint("clerk", i), "orders", "left open"))
	}
	r.awaitFollowers(1, 2, 3, 4, 5)
	r.stop(4, 5)
	if plan := r.plan(r.operator(""), 4, 5); plan.Controller.Outcome != clustermsg.Unharmed || r.planned(plan, "orders").Outcome != clustermsg.MayLose {
		t.Fatalf("the plan is %+v", plan)
	}
	r.must(r.recover(r.operator(""), 4, 5))
	for i, cl := range open {
		if err := cl.EndTransaction(r.ctx, kgo.TryCommit); err == nil {
			t.Errorf("transaction %d has committed, though its records may have been lost", i)
		}
	}
	r.produce(r.client(), "orders", "new")
	r.awaitBalanced(3)
	r.stop(1)
	r.expect("orders", 0, "old", "new")
}

// Two operators run the first recovery at once, and the survivor of the second loss had not
// caught up after it.
func TestSecondRecovery(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, false, nil)
	r.create("orders", 1, 2, 3, 4, 5)
	r.produce(r.client(), "orders", "old")
	r.awaitFollowers(1, 2, 3, 4, 5)
	old := r.backUp(2)
	r.stop(3, 4, 5)
	r.plan(r.operator(""), 3, 4, 5)
	r.must(r.recoverEverywhere(3, 4, 5))
	lost := r.produce(r.client(), "orders", "lost")
	r.stop(1, 2)
	r.replaceReplicas(2, old, "orders-")

	r.launch(2)
	planned := r.planned(r.plan(r.operator(""), 1), "orders")
	r.must(r.recover(r.operator(""), 1))
	if next := r.produce(r.client(), "orders", "new"); next.Offset <= lost.Offset || next.Offset != *planned.Next {
		t.Errorf("the next record is at %d, the plan said %d, and one was lost at %d", next.Offset, *planned.Next, lost.Offset)
	}
	r.expect("orders", 0, "old", "new")
	r.expect("orders", lost.Offset+1, "new")
}

// reject has a queue turn one record into a dead letter, and waits for all of its letters.
func (r *rig) reject(queue, topic string, letters ...string) {
	r.Helper()
	ctx, stop := context.WithCancel(r.ctx)
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	working.Go(func() {
		cfg := worker.Config{Brokers: r.addrs(), Queue: queue, Topics: []string{topic}, MaxAttempts: 1, DeadLetters: topic + ".dead"}
		if err := worker.Run(ctx, cfg, func(context.Context, worker.Record) error { return errors.New("no") }); err != nil {
			r.Error(err)
		}
	})
	r.expect(topic+".dead", 0, letters...)
}

// The shards of the queues and of the groups go back in time, each without the other.
func TestCoordinatorsBehindTheirPartitions(t *testing.T) {
	t.Parallel()
	for _, behind := range []string{controller.QueuesTopic, controller.GroupsTopic} {
		t.Run(behind, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 3, false, nil)
			for _, topic := range []string{"jobs", "jobs.dead", "spare", "spare.dead"} {
				r.create(topic, 1, 2, 3)
			}
			r.awaitFollowers(1, 2, 3)
			old := r.backUp(1)
			r.produce(r.client(), "spare", "x")
			r.reject(shardMate("workers"), "spare", "x") // so that the next group has a higher number
			r.produce(r.client(), "jobs", "a")
			r.reject("workers", "jobs", "a")
			r.awaitFollowers(1, 2, 3)
			r.stop(1, 2, 3)
			r.replaceReplicas(1, old, behind)

			r.launch(1)
			r.plan(r.operator(""), 2, 3)
			r.must(r.recover(r.operator(""), 2, 3))
			r.reject("workers", "jobs", "a", "a") // the queue starts again
			r.produce(r.client(), "jobs", "b")
			r.reject("workers", "jobs", "a", "a", "b")
		})
	}
}

// The queue's shard has the state of a later group than the one that the groups' shard knows.
func TestQueueMadeAgainInTheLostTail(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, false, nil)
	r.create("jobs", 1, 2, 3)
	r.produce(r.client(), "jobs", "a")
	r.work("jobs", "a")
	r.awaitFollowers(1, 2, 3)
	old := r.backUp(1)
	admin := kadm.NewClient(r.client())
	wait.For(t, "the group's deletion", func() bool {
		deleted, err := admin.DeleteGroup(r.ctx, "workers")
		return err == nil && deleted.Err == nil
	})
	r.work("jobs", "a")
	r.awaitFollowers(1, 2, 3)
	r.stop(1, 2, 3)
	r.replaceReplicas(1, old, controller.GroupsTopic)

	r.launch(1)
	r.plan(r.operator(""), 2, 3)
	r.must(r.recover(r.operator(""), 2, 3))
	r.produce(r.client(), "jobs", "b")
	r.work("jobs", "b")
}

// shardMate returns another group of the same coordinator.
func shardMate(group string) string {
	shard := func(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) % controller.GroupsPartitions }
	for i := 0; ; i++ {
		if mate := fmt.Sprint("mate", i); shard(mate) == shard(group) {
			return mate
		}
	}
}

// backUp copies a broker's folder while it is stopped.
func (r *rig) backUp(id int32) (folder string) {
	r.Helper()
	r.stop(id)
	folder = r.brokers[id].cfg.Dir + ".old"
	r.must(os.CopyFS(folder, os.DirFS(r.brokers[id].cfg.Dir)))
	r.start(id)
	return folder
}

func TestRecoveryNeedsFeatureLevel2(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, false, func(cfg *node.Config) { cfg.MaxLevel = formats.Level1 })
	r.stop(2, 3)
	if err := inspect.Recover(r.ctx, r.operator(""), []int32{2, 3}); !errors.Is(err, kerr.UnsupportedVersion) {
		t.Fatalf("got %v", err)
	}
}
