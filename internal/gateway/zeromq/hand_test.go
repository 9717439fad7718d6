package zeromq

import (
	"context"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// A round is a dealer that has drawn records, and has one worker that takes none.
type round struct {
	*dealer
	dealerConsumer *dealerConsumer
	records        []consumer.Record
}

func newRound(t *testing.T, brokers []string, topic string, timeout time.Duration) round {
	t.Helper()
	g := start(t, Config{Brokers: brokers, Ingest: anyPort})
	push := dial(t, g, zmq4.Push)
	for _, value := range numbered(workBatch, 0) {
		push.send("%s|%s", topic, value)
	}
	wait.For(t, "all to be written", func() bool { return g.Stats().Written == workBatch })
	r := round{dealer: &dealer{workers: newWorkers(g.tally, topic), g: g}}
	r.all = []*worker{{filled: make(chan struct{}, 1)}}
	var err error
	r.dealerConsumer, err = joinGroup(t.Context(), g.cfg, topic, r.group(), timeout)
	must(t, err)
	t.Cleanup(func() { r.dealerConsumer.Close() })
	wait.For(t, "more records than the worker has room for", func() bool {
		records, _ := r.dealerConsumer.draw(t.Context())
		r.records = append(r.records, records...)
		return len(r.records) == workBatch
	})
	return r
}

// begin plays the records. The function that it returns ends that, as when the last
// worker leaves, and returns how many are in doubt.
func (r round) begin(t *testing.T) (desert func() int) {
	hasWorkers, cancel := context.WithCancel(t.Context())
	doubted := make(chan int, 1)
	go func() {
		records, _ := r.commitAndDeal(t.Context(), hasWorkers, r.dealerConsumer, r.records)
		doubted <- len(records)
	}()
	return func() int {
		cancel()
		return <-doubted
	}
}

func (r round) awaitFullWorker(t *testing.T) {
	t.Helper()
	wait.For(t, "the worker to be full", func() bool { return r.g.Stats().Dealt == workerRecords })
}

func (r round) expectTheRestKept(t *testing.T, doubted int) {
	t.Helper()
	if doubted != 0 || len(r.returned) != workBatch-workerRecords || string(r.returned[0][2]) != string(r.records[workerRecords].Value) {
		t.Fatalf("%d records are in doubt, and %d wait for a worker", doubted, len(r.returned))
	}
}

func TestADealerLosesNothingToAnOutage(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	brokertest.CreateTopic(t, cluster.Addrs(), "t", 1, nil)
	r := newRound(t, cluster.Addrs(), "t", time.Second)
	must(t, cluster.StopNode(2))
	must(t, cluster.StopNode(3))
	desert := r.begin(t)
	wait.For(t, "commits to fail", func() bool { return r.tally.unreadable.Load() >= 2 })
	must(t, cluster.StartNode(t.Context(), 2))
	r.awaitFullWorker(t)

	must(t, cluster.StopNode(2))
	r.expectTheRestKept(t, desert())
}

func TestADealerKeepsWhatItCommittedFromAPartitionThatLeaves(t *testing.T) {
	t.Parallel()
	r := newRound(t, brokers, newTopic(t, 1), clusterTimeout)
	desert := r.begin(t)
	r.awaitFullWorker(t)
	r.dealerConsumer.left(t.Context(), nil, []consumer.TopicPartition{partitionOf(r.records[0])})
	r.expectTheRestKept(t, desert())
}

func TestRecordsInDoubtAreCountedIfTheGroupHasPassedThem(t *testing.T) {
	t.Parallel()
	r := newRound(t, brokers, newTopic(t, 1), clusterTimeout)
	r.countSkipped(t.Context(), r.records)
	must(t, r.dealerConsumer.Seek(t.Context(), consumer.AtOffset(10)))
	r.dealerConsumer.left(t.Context(), nil, []consumer.TopicPartition{partitionOf(r.records[0])})
	if doubted := r.begin(t)(); doubted != workBatch {
		t.Fatalf("%d records are in doubt", doubted)
	}
	r.countSkipped(t.Context(), r.records)
	if s := r.g.Stats(); s.Lost != 10 || s.Dealt != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestRecordsAreNotPutBackIntoATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	r := newRound(t, brokers, topic, clusterTimeout)
	desert := r.begin(t)
	r.awaitFullWorker(t)
	remake(t, r.g, topic)
	write(t, topic, numbered(2*workerRecords, 1)...)
	desert()
	r.dealerConsumer.Close() // its commit may be refused
	dial(t, start(t, Config{Work: []Work{{topic, anyPort}}}), zmq4.Pull).expect("%s||0 ", topic)
}
