//go:build faults

package faults

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/worker"
)

// cachingScene has topics with write caching, on disks whose power cuts take all that
// was not synced.
func cachingScene(t *testing.T, topics ...string) *scene {
	s := newScene(t, brokers, 1, newTally()).onNodes()
	for _, d := range s.nodes.disks {
		d.LoseAllUnsynced()
	}
	s.begin()
	for _, topic := range topics {
		brokertest.CreateTopic(t, s.network.addrs(), topic, 1, map[string]string{"write.caching": "true"})
	}
	s.awaitInSync()
	return s
}

func (s *scene) cutPowerOnAll() {
	s.blackOut(s.network.ids...)
	s.restart(s.network.ids...)
	s.awaitInSync()
}

func (s *scene) produce(cl *kgo.Client, topic, value string, n int) {
	s.t.Helper()
	var records []*kgo.Record
	for range n {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
	}
	if err := cl.ProduceSync(s.t.Context(), records...).FirstErr(); err != nil {
		s.t.Fatal(err)
	}
}

// consume counts records by value until it has seen last.
func (s *scene) consume(cl *kgo.Client, last string) map[string]int {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	seen := map[string]int{}
	for seen[last] == 0 {
		fetches := cl.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			s.t.Fatalf("after %v: %v", seen, err)
		}
		fetches.EachRecord(func(r *kgo.Record) { seen[string(r.Value)]++ })
	}
	return seen
}

// work is consume for a queue.
func (s *scene) work(topic, last string) map[string]int {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	var mu sync.Mutex
	seen := map[string]int{}
	err := worker.Run(ctx, worker.Config{Brokers: s.network.addrs(), Queue: "queue", Topics: []string{topic}}, func(_ context.Context, r worker.Record) error {
		mu.Lock()
		defer mu.Unlock()
		if seen[string(r.Value)]++; string(r.Value) == last {
			cancel()
		}
		return nil
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return seen
}

func TestGroupsAndQueuesSkipNothingAfterCachedRecordsAreLost(t *testing.T) {
	const topic = "cached"
	s := cachingScene(t, topic)
	connect := func(opts ...kgo.Opt) *kgo.Client { return brokertest.Client(t, s.network.addrs(), opts...) }
	s.produce(connect(), topic, "old", 99)
	s.produce(connect(), topic, "last old", 1)
	s.work(topic, "last old")
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 100, -1) // as a client that knows no leader epochs commits
	if err := kadm.NewClient(connect()).CommitAllOffsets(t.Context(), "group", offsets); err != nil {
		t.Fatal(err)
	}

	s.cutPowerOnAll()
	s.produce(connect(), topic, "new", 149)
	s.produce(connect(), topic, "last new", 1)

	for reader, seen := range map[string]map[string]int{
		"a reader from the start": s.consume(connect(kgo.ConsumeTopics(topic)), "last new"),
		"the group":               s.consume(connect(kgo.ConsumeTopics(topic), kgo.ConsumerGroup("group")), "last new"),
		"the queue":               s.work(topic, "last new"),
	} {
		if got := fmt.Sprint(seen); got != "map[last new:1 new:149]" {
			t.Errorf("%s got %s", reader, got)
		}
	}
}

func TestATransactionOnCachedTopicsOutlastsAPowerCutWhole(t *testing.T) {
	s := cachingScene(t, "debits", "credits")
	cl := brokertest.Client(t, s.network.addrs(), kgo.TransactionalID("transfer"), kgo.TransactionTimeout(waitTimeout))
	if err := cl.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	s.produce(cl, "debits", "leg", 1)
	s.cutPowerOnAll()
	s.produce(cl, "credits", "leg", 1)
	if err := cl.EndTransaction(t.Context(), kgo.TryCommit); err != nil {
		t.Fatal(err)
	}

	for _, topic := range []string{"debits", "credits"} {
		reader := brokertest.Client(t, s.network.addrs(), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		s.produce(reader, topic, "end", 1)
		if seen := s.consume(reader, "end"); seen["leg"] != 1 {
			t.Errorf("%s has %v", topic, seen)
		}
	}
}
