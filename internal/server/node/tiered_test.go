package node_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

func TestTieredStorage(t *testing.T) {
	t.Parallel()
	c, all, one := startTiered(t), []int32{0, 1, 2}, []int32{0}
	for _, test := range []struct {
		name     string
		replicas []int32
		run      func(*tieredTopic)
	}{
		{"AbortedRecordsStayHiddenAtTheSeam", one, abortedAtTheSeam},
		{"LookupsCrossTheSeam", one, lookupsAcrossTheSeam},
		{"ANewLeaderLeavesNoGapOrOverlap", all, uploadsAcrossLeaders},
		{"AnUploadThatHangsIsGivenUp", one, hungUpload},
		{"ANewReplicaCopiesOnlyTheTail", one, newReplica},
		{"AFollowerServesTheStoresRecords", all, followerReadsTheStore},
		{"ColdRecordsHoldUpNoLiveOnes", one, coldBesideLive},
		{"ABadStoreGivesNoBadRecord", one, badStore},
		{"AQueueCrossesTheSeam", one, queueAcrossTheSeam},
		{"AColdRetryHoldsUpNoLiveJob", one, coldRetry},
		{"OurOwnReadersCrossTheSeam", one, ownReaders},
		{"ADelayHidesWhatIsUploaded", one, delayedTopic},
		{"TurningItOffKeepsTheLocalRecords", one, turningTieringOff},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(c.topic(t, test.name, test.replicas))
		})
	}
	// This one fails the whole store, so it runs before the others do.
	t.Run("NothingIsLostWhileTheStoreIsDown", func(t *testing.T) { storeDown(c.topic(t, "outage", all)) })
}

func abortedAtTheSeam(t *tieredTopic) {
	t.alter("local.retention.ms=-2")
	producer := t.newClient(kgo.TransactionalID(t.name))
	send := func(value string, count int) {
		for range count {
			must(t.T, producer.ProduceSync(t.ctx, &kgo.Record{Value: fmt.Appendf(nil, "%-1024s", value)}).FirstErr())
		}
	}
	var want []string
	for round := range 2 { // each transaction spans objects and segments
		must(t.T, producer.BeginTransaction())
		send("aborted", 11)
		must(t.T, producer.EndTransaction(t.ctx, kgo.TryAbort))
		must(t.T, producer.BeginTransaction())
		send(fmt.Sprint("kept ", round), 1)
		must(t.T, producer.EndTransaction(t.ctx, kgo.TryCommit))
		want = append(want, fmt.Sprint("kept ", round))
	}
	const secondAborted, end = 14, 28
	t.awaitTiered("the upload", func(p admin.TieredPartition) bool { return p.End != nil && *p.End == end })
	t.alter("local.retention.bytes=6000")
	p := t.awaitTiered("the eviction", func(p admin.TieredPartition) bool { return p.LocalStart > secondAborted })
	if p.LocalStart >= secondAborted+11 {
		t.Fatalf("the seam, at %d, is not within the second aborted transaction", p.LocalStart)
	}
	committed := kgo.FetchIsolationLevel(kgo.ReadCommitted())
	t.expect("across the seam", t.values(2, committed), want)

	t.next = end
	t.alter("local.retention.ms=0")
	t.evict()
	t.expect("from the store", t.values(2, committed), want)
	t.expect("uncommitted records", len(t.values(24)), 24)
}

func lookupsAcrossTheSeam(t *tieredTopic) {
	t.expect("latest tiered, of none", t.list(-5, 0).Offset, -1)
	t.seam(30, 0)
	t.alter("remote.log.copy.disable=true")
	t.write(5)
	for timestamp, want := range map[int64]int64{
		-1: 35, -2: 0, -3: 34, -4: 30, -5: 29, -6: 30,
		0: 0, timeOf(17).UnixMilli() - 1: 17, timeOf(29).UnixMilli(): 29, timeOf(29).UnixMilli() + 1: 30, timeOf(35).UnixMilli(): -1,
	} {
		got := t.list(timestamp, 0)
		t.expect(fmt.Sprint("the offset for ", timestamp), []any{got.ErrorCode, got.Offset}, []any{0, want})
	}
	t.expectAll()

	before := t.objects()
	deleted, err := kadm.NewClient(t.client).DeleteRecords(t.ctx, kadm.Offsets{t.name: {0: {Topic: t.name, At: 25}}})
	must(t.T, err)
	must(t.T, deleted.Error())
	t.expect("the offset for time 0", t.list(0, 0).Offset, 25)
	t.expect("a fetch of what is deleted", t.fetch(time.Minute, t)[0].ErrorCode, kerr.OffsetOutOfRange.Code)
	wait.For(t, "the store to shrink", func() bool { return t.objects() < before })
	t.expectValues(t.values(10), 25, 35)

	t.alter("retention.ms=1")
	wait.For(t, "retention to empty the store", func() bool { return t.objects() == 0 })
	t.expect("latest tiered, of none that are left", t.list(-5, 0).Offset, -1)
}

func uploadsAcrossLeaders(t *tieredTopic) {
	ends := map[int32]int64{} // by leader epoch
	for i, fault := range []objectstest.Fault{objectstest.Late, objectstest.LoseReply, objectstest.Hold} {
		t.write(5)
		heal := t.fail(objectstest.Rule{Fault: fault, Ops: objectstest.Put})
		t.write(9)
		t.awaitTiered("an upload to fail", func(p admin.TieredPartition) bool { return p.Problem != "" })
		ends[*t.await("the epoch", func(admin.PartitionReport) bool { return true }).Epoch] = t.next
		leader := int32(i+1) % 3
		t.move(leader, (leader+1)%3, (leader+2)%3)
		heal()
	}
	t.write(3)
	t.evict()
	_, err := t.store.ApplyLate() // the first leader's objects arrive after all
	must(t.T, err)
	t.expectAll()
	for epoch, end := range ends {
		var req kadm.OffsetForLeaderEpochRequest
		req.Add(t.name, 0, epoch)
		found, err := kadm.NewClient(t.client).OffsetForLeaderEpoch(t.ctx, req)
		must(t.T, err)
		got := found[t.name][0]
		t.expect("an epoch's end", []any{got.Err, got.LeaderEpoch, got.EndOffset}, []any{nil, epoch, end})
	}
}

func hungUpload(t *tieredTopic) {
	heal := t.fail(objectstest.Rule{Fault: objectstest.Hang, Ops: objectstest.Put})
	t.write(10)
	p := t.awaitTiered("the timeout", func(p admin.TieredPartition) bool { return strings.Contains(p.Problem, "did not answer") })
	if p.LocalStart != 0 || p.End != nil || p.PendingBytes < 10<<10 || p.LagMillis < 1000 {
		t.Fatalf("while the upload hangs: %+v", p)
	}
	heal() // which does not end the calls that hang
	t.evict()
	t.expectAll()
}

func storeDown(t *tieredTopic) {
	doomed := t.topic(t.T, "doomed", []int32{0, 1, 2})
	doomed.write(10)
	doomed.evict()
	t.write(10)
	t.evict()

	heal := t.store.Fail(objectstest.Down)
	defer heal()
	t.write(20)
	doomed.write(10)
	t.expect("a read from the store", doomed.fetch(time.Minute, doomed)[0].ErrorCode, kerr.KafkaStorageError.Code)
	must(t.T, t.admin.DeleteTopic(t.ctx, doomed.name))
	for _, dir := range t.dirs {
		wait.For(t, "the deleted topic's replica to go", func() bool { return len(brokertest.ReplicaDirs(t, dir, doomed.name)) == 0 })
	}
	wait.For(t, "status to say why", func() bool {
		report, err := t.admin.Cluster(t.ctx)
		return err == nil && report.Tiering.Topics == 1 && report.Tiering.PendingBytes > 20<<10 &&
			slices.ContainsFunc(report.Tiering.Problems, func(p admin.TieringProblem) bool {
				return p.Broker == 0 && p.Partitions == 1 && strings.Contains(p.Reason, "the store is down")
			})
	})
	t.http.AwaitSum(t, 1, "tiered_stuck_partitions")
	t.expect("the local start", t.list(-4, 0).Offset, 10)
	for broker := range int32(3) {
		wait.For(t, "every replica to hold what is not uploaded", func() bool { return t.diskBytes(broker) > 20<<10 })
	}

	for _, disk := range t.disks {
		disk.SetFull(true)
	}
	heal()
	t.evict()
	for broker := range int32(3) {
		wait.For(t, "every replica to evict", func() bool { return t.diskBytes(broker) < 10<<10 })
	}
	for _, disk := range t.disks {
		disk.SetFull(false)
	}
	t.write(1)
	t.expectAll()
	wait.For(t, "the deleted topic's objects to go", func() bool { return doomed.objects() == 0 })
	t.http.AwaitSum(t, 0, "tiered_stuck_partitions")
	t.http.AwaitSum(t, 3, "store_usable")
	metrics := t.http.Scrape(t)
	if stored, read := metrics.Sum("tiered_bytes", "topic="+t.name), metrics.Sum("store_bytes_total", "operation=read"); stored < 30<<10 || read < 30<<10 {
		t.Errorf("the metrics have %v bytes in the store, and %v read from it", stored, read)
	}
}

func newReplica(t *tieredTopic) {
	t.seam(60, 3)
	heal := t.fail(objectstest.Rule{Fault: objectstest.Down})
	t.move(1)
	if size := t.diskBytes(1); size < 3<<10 || size > 12<<10 {
		t.Errorf("the new replica has %d bytes, for a tail of 3 KiB", size)
	}
	heal()
	t.expectAll()
}

func followerReadsTheStore(t *tieredTopic) {
	t.seam(20, 3)
	t.await("all replicas in sync", func(p admin.PartitionReport) bool { return len(p.InSync) == 3 })
	wait.For(t, "the follower to serve the first record", func() bool {
		served := lastServer{make(chan int32, 100)}
		t.expectAll(kgo.Rack(rackOf(2)), kgo.WithHooks(served))
		return <-served.broker == 2
	})
}

func coldBesideLive(t *tieredTopic) {
	live := t.topic(t.T, "live", []int32{0}, "remote.storage.enable=false")
	live.write(1)
	t.write(10)
	t.evict()
	heal := t.fail(objectstest.Rule{Fault: objectstest.Hold, Ops: objectstest.Reads})

	// Had the fetch waited for the store, the cold partition would have its error.
	got := t.fetch(time.Minute, t, live)
	if cold := got[0]; cold.ErrorCode != 0 || len(cold.RecordBatches) > 0 || cold.HighWatermark != 10 || len(got[1].RecordBatches) == 0 {
		t.Fatalf("a mixed fetch got %+v", got)
	}
	if cold := t.fetch(0, t)[0]; !tiermsg.Loading(&cold) {
		t.Fatalf("a fetch that does not wait got %+v", cold)
	}
	t.expect("a lookup by time", t.list(0, time.Millisecond).ErrorCode, kerr.RequestTimedOut.Code)
	t.expect("the earliest offset", t.list(-2, 0).Offset, 0)
	t.expect("a long poll", t.fetch(time.Minute, t)[0].ErrorCode, kerr.KafkaStorageError.Code)
	heal()
	t.expectAll()
}

func badStore(t *tieredTopic) {
	for _, fault := range []objectstest.Fault{objectstest.Throttle, objectstest.Damage, objectstest.Short, objectstest.LoseReply} {
		t.fail(objectstest.Rule{Fault: fault, Skip: 1, Times: 2, Ops: objectstest.Put})
	}
	slow := t.fail(objectstest.Rule{Fault: objectstest.Slow, Delay: 30 * time.Millisecond})
	t.write(30)
	t.evict()
	slow()

	heal := t.fail(objectstest.Rule{Fault: objectstest.Damage})
	got := t.fetch(time.Minute, t)[0]
	t.expect("a fetch of damaged bytes", []any{got.ErrorCode, len(got.RecordBatches)}, []any{kerr.KafkaStorageError.Code, 0})
	if t.http.Scrape(t).Sum("store_damaged_reads_total") == 0 {
		t.Error("the damage is not counted")
	}
	heal()
	for i, fault := range []objectstest.Fault{objectstest.Throttle, objectstest.Damage, objectstest.Short} {
		t.fail(objectstest.Rule{Fault: fault, Skip: 1 + i, Times: 2, Ops: objectstest.Reads})
	}
	t.fail(objectstest.Rule{Fault: objectstest.Slow, Delay: 30 * time.Millisecond})
	t.expectAll()
}

// work runs a worker until the test ends, and yields what its handler has accepted.
func (t *tieredTopic) work(cfg worker.Config, handle func(worker.Record) error) <-chan string {
	cfg.Brokers, cfg.Queue, cfg.Topics, cfg.Concurrency, cfg.OnError = t.addrs, t.name, []string{t.name}, 1, func(error) {}
	ctx, stop := context.WithCancel(t.ctx)
	accepted, ended := make(chan string, 100), make(chan error)
	go func() {
		ended <- worker.Run(ctx, cfg, func(_ context.Context, r worker.Record) error {
			err := handle(r)
			if err == nil {
				accepted <- strings.TrimSpace(string(r.Value))
			}
			return err
		})
	}()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Errorf("the worker ended with %v", err)
		}
	})
	return accepted
}

func (t *tieredTopic) take(accepted <-chan string, count int) (values []string) {
	t.Helper()
	for range count {
		select {
		case value := <-accepted:
			values = append(values, value)
		case <-t.ctx.Done():
			t.Fatalf("the worker got only %v", values)
		}
	}
	return values
}

func queueAcrossTheSeam(t *tieredTopic) {
	t.seam(30, 5)
	t.fail(objectstest.Rule{Fault: objectstest.Down, Ops: objectstest.Reads, Skip: 2, Times: 3})
	t.fail(objectstest.Rule{Fault: objectstest.Slow, Ops: objectstest.Reads, Delay: 20 * time.Millisecond})
	accepted := t.work(worker.Config{}, func(r worker.Record) error {
		if r.Offset == 0 {
			return worker.Permanent(errors.New("it is wrong"))
		}
		return nil
	})
	t.expectValues(t.take(accepted, 34), 1, 35)

	letters := *t
	letters.name += ".dead"
	t.expectValues(letters.values(1), 0, 1)
}

func coldRetry(t *tieredTopic) {
	t.alter("local.retention.ms=-2")
	t.write(1)
	held, evicted := make(chan string), make(chan struct{})
	accepted := t.work(worker.Config{}, func(r worker.Record) error {
		if r.Offset > 0 || r.Attempt > 1 {
			return nil
		}
		close(held)
		select {
		case <-evicted:
		case <-t.ctx.Done():
		}
		return worker.RetryAfter(errors.New("not yet"), time.Millisecond)
	})
	t.take(held, 1)
	t.alter("local.retention.ms=0")
	t.evict()
	heal := t.fail(objectstest.Rule{Fault: objectstest.Hold, Ops: objectstest.Reads})
	t.alter("local.retention.ms=-2")
	retried := make(chan string)
	t.onRead.Store(t.prefix(), sync.OnceFunc(func() { close(retried) }))
	close(evicted)
	t.take(retried, 1)
	for range 10 {
		t.write(1)
		t.expectValues(t.take(accepted, 1), t.next-1, t.next)
	}
	heal()
	t.expectValues(t.take(accepted, 1), 0, 1)
}

// ownReaders fetch without waiting, and must not take a partition that is loading for an empty one.
func ownReaders(t *tieredTopic) {
	t.seam(20, 2)
	t.fail(objectstest.Rule{Fault: objectstest.Slow, Ops: objectstest.Reads, Delay: 20 * time.Millisecond})
	detail, err := inspect.Topic(t.ctx, kadm.NewClient(t.client), t.name)
	must(t.T, err)
	got, err := inspect.Fetch(t.ctx, t.client, detail, 0, 19, 1, true)
	if err != nil || len(got.RecordBatches) == 0 {
		t.Fatalf("got %+v, %v", got, err)
	}

	var values []string
	for query, more := "from=start", true; more; {
		var page struct {
			Records []struct{ Value string }
			Cursor  string
			More    bool
		}
		must(t.T, json.Unmarshal([]byte(t.http.Expect(t, "/v1/topics/"+t.name+"/records?"+query, http.StatusOK).Body), &page))
		for _, r := range page.Records {
			values = append(values, strings.TrimSpace(r.Value))
		}
		query, more = "cursor="+page.Cursor, page.More
	}
	t.expectValues(values, 0, 22)
}

func delayedTopic(t *tieredTopic) {
	t.write(5)
	t.evict()
	t.alter("delay.ms=3600000")
	t.write(5)
	t.awaitTiered("the upload", func(p admin.TieredPartition) bool { return p.End != nil && *p.End == 10 })
	if end := t.list(-1, 0).Offset; end > 5 {
		t.Fatalf("consumers see %d records", end)
	}
	t.alter("delay.ms=0")
	t.evict()
	t.expectAll()
}

func turningTieringOff(t *tieredTopic) {
	t.seam(20, 3)
	off := admin.Changes{Set: pairs([]string{"remote.storage.enable=false", "remote.log.delete.on.disable=true"})}
	if plan, err := t.admin.PlanAlterTopic(t.ctx, t.name, off); err != nil || !plan.DeletesRecords {
		t.Fatalf("the plan is %+v, %v", plan, err)
	}
	must(t.T, t.admin.AlterTopic(t.ctx, t.name, admin.TopicChanges{Set: off.Set}))
	t.await("the start to move", func(p admin.PartitionReport) bool { return *p.Start == 20 && p.Tiered == nil })
	wait.For(t, "the objects to go", func() bool { return t.objects() == 0 })
	t.expectValues(t.values(3), 20, 23)

	t.alter("remote.storage.enable=true", "local.retention.ms=0")
	t.evict()
	t.expectValues(t.values(3), 20, 23)
}
