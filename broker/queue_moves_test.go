package broker_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// acknowledge opens a session in the queue "strict", expects the records in want, each
// as offset/attempt, and has some verdicts confirmed. The rest stay locked.
func (f *fleet) acknowledge(want []string, verdicts map[int64]kgo.AckStatus) {
	f.t.Helper()
	topics, err := admin(f.t, f.addrs()).ListTopics(testContext(f.t), "jobs")
	must(f.t, errors.Join(err, topics.Error()))
	id, leader := topics["jobs"].ID, brokertest.Client(f.t, f.addrs()).Broker(int(topics["jobs"].Partitions[0].Leader))
	fetch := kmsg.ShareFetchRequest{
		GroupID: new("strict"), MemberID: new(rand.Text()), MaxRecords: 100, MaxBytes: 1 << 20, MaxWaitMillis: 1000,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: id, Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)}},
	}
	var got []string
	wait.For(f.t, "records", func() bool {
		resp, err := fetch.RequestWith(testContext(f.t), leader)
		must(f.t, err)
		must(f.t, kerr.ErrorForCode(resp.ErrorCode))
		fetch.ShareSessionEpoch++
		for _, a := range resp.Topics[0].Partitions[0].AcquiredRecords {
			for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
				got = append(got, fmt.Sprintf("%d/%d", offset, a.DeliveryCount))
			}
		}
		return len(got) > 0
	})
	if !slices.Equal(got, want) {
		f.t.Fatalf("got %v, want %v", got, want)
	}
	fetch.MaxRecords = 0
	for offset, verdict := range verdicts {
		fetch.Topics[0].Partitions[0].AcknowledgementBatches = []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
			{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{int8(verdict)}},
		}
		resp, err := fetch.RequestWith(testContext(f.t), leader)
		must(f.t, err)
		must(f.t, kerr.ErrorForCode(resp.ErrorCode))
		must(f.t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].AcknowledgeErrorCode))
		fetch.ShareSessionEpoch++
	}
}

// keepBusy has a worker take records as they are written. The function that it
// returns ends the writing, and waits until the worker has had them all.
func (f *fleet) keepBusy() (finish func()) {
	brokertest.CreateTopic(f.t, f.addrs(), "stream", 2, nil)
	ctx, cancel := context.WithCancel(f.t.Context())
	var tasks, writer sync.WaitGroup
	f.t.Cleanup(func() { cancel(); tasks.Wait(); writer.Wait() })
	var pending sync.Map
	cfg := worker.Config{Brokers: f.addrs(), Queue: "busy", Topics: []string{"stream"}, Concurrency: 4}
	tasks.Go(func() {
		if err := worker.Run(ctx, cfg, func(_ context.Context, r worker.Record) error { pending.Delete(string(r.Value)); return nil }); err != nil && ctx.Err() == nil {
			f.t.Errorf("the worker ended: %v", err)
		}
	})
	writing, stop := context.WithCancel(ctx)
	cl := brokertest.Client(f.t, f.addrs(), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	writer.Go(func() {
		for i := 0; writing.Err() == nil; i++ {
			pending.Store(strconv.Itoa(i), true)
			if err := cl.ProduceSync(ctx, &kgo.Record{Topic: "stream", Value: []byte(strconv.Itoa(i))}).FirstErr(); err != nil && ctx.Err() == nil {
				f.t.Errorf("record %d was not written: %v", i, err)
				return
			}
		}
	})
	return func() {
		stop()
		writer.Wait()
		wait.For(f.t, "the worker to have had every record", func() bool {
			for range pending.Range {
				return false
			}
			return true
		})
	}
}

// All that the queues use begins on broker 1: their topics, their dead letters,
// their groups and their state.
func TestQueuesGoOnWhenEverythingMoves(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "", "", "", "")
	brokertest.CreateTopic(t, f.addrs(), "jobs", 1, nil)
	brokertest.CreateTopic(t, f.addrs(), "dead", 1, nil)
	produce(t, f.addrs(), "jobs", "a", "b", "c", "d", "e", "f", "g")
	must(t, client.SetGroupSettings(testContext(t), f.client, "strict", map[string]*string{
		queuemsg.Start: new("earliest"), queuemsg.DeadLetters: new("dead"), queuemsg.Lock: new("3600000"),
	}))
	created, err := (&kmsg.AlterShareGroupOffsetsRequest{GroupID: "strict"}).RequestWith(testContext(t), brokertest.Client(t, f.addrs()))
	must(t, err)
	must(t, kerr.ErrorForCode(created.ErrorCode))
	f.acknowledge([]string{"0/1", "1/1", "2/1", "3/1", "4/1", "5/1", "6/1"},
		map[int64]kgo.AckStatus{1: kgo.AckAccept, 2: kgo.AckRelease, 3: kgo.AckReject, 5: kgo.AckAccept})
	finish := f.keepBusy()

	f.start(2, 3)
	f.rest(3)
	must(t, f.reassign("jobs", 2))
	f.rest(3)
	f.acknowledge([]string{"0/1", "2/2", "4/1", "6/1"}, map[int64]kgo.AckStatus{2: kgo.AckAccept, 4: kgo.AckReject})

	must(t, f.reassign("jobs", 3))
	f.start(4)
	_, err = inspect.Decommission(testContext(t), f.client, 1, false)
	must(t, err)
	select {
	case err = <-f.running[1].Failed():
	case <-testContext(t).Done():
	}
	if !errors.Is(err, broker.ErrDecommissioned) {
		t.Fatalf("broker 1 ended with %v", err)
	}
	f.stop(1)
	f.rest(3)
	f.acknowledge([]string{"0/1", "6/1"}, map[int64]kgo.AckStatus{0: kgo.AckAccept, 6: kgo.AckReject})
	expectValues(t, f.addrs(), "dead", "d", "e", "g")
	finish()
}
