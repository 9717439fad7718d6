package system

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// createWith creates a topic with settings, and waits until its preferred leader leads.
func (c *cluster) createWith(topic string, partitions int, settings map[string]*string) {
	c.t.Helper()
	if resp, err := kadm.NewClient(c.client).CreateTopic(c.t.Context(), int32(partitions), -1, settings, topic); err != nil {
		c.t.Fatalf("create topic %s: %v %s", topic, err, resp.ErrMessage)
	}
	c.await(topic, "its preferred leader", balanced)
}

func (c *cluster) createStaged(topic string, partitions int, settings map[string]*string) {
	c.t.Helper()
	c.createWith(topic, partitions, settings)
	c.await(delaymsg.Staging(topic), "its preferred leader", balanced)
}

func stagedRecord(topic string, partition int, value []byte, header string, n int64) *kgo.Record {
	return &kgo.Record{
		Topic: delaymsg.Staging(topic), Partition: int32(partition), Value: value,
		Headers: []kgo.RecordHeader{{Key: header, Value: strconv.AppendInt(nil, n, 10)}},
	}
}

// headerNumber returns -1 for a header that is missing.
func headerNumber(r *kgo.Record, name string) int64 {
	for _, h := range r.Headers {
		if h.Key == name {
			n, _ := strconv.ParseInt(string(h.Value), 10, 64)
			return n
		}
	}
	return -1
}

// follow passes each record of a topic to visit with its time of arrival, until
// stop is called. It begins at the offsets given by partition, or at the start.
func (c *cluster) follow(topic string, partitions int, from []int64, visit func(*kgo.Record, time.Time)) (stop func()) {
	offsets := map[int32]kgo.Offset{}
	for p := range int32(partitions) {
		if offsets[p] = kgo.NewOffset().AtStart(); from != nil {
			offsets[p] = kgo.NewOffset().At(from[p])
		}
	}
	consumer := c.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: offsets}), kgo.FetchMaxWait(100*time.Millisecond))
	ctx, cancel := context.WithCancel(c.t.Context())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			fetches := consumer.PollFetches(ctx)
			now := time.Now()
			fetches.EachRecord(func(r *kgo.Record) { visit(r, now) })
		}
	})
	stop = sync.OnceFunc(func() { cancel(); polling.Wait(); consumer.Close() })
	c.t.Cleanup(stop)
	return stop
}

func TestKilledBrokersReleaseEachRecordOnce(t *testing.T) {
	t.Parallel()
	const topic, partitions, wave = "timers", 3, 3000
	c := startCluster(t, 3)
	c.createStaged(topic, partitions, map[string]*string{"segment.bytes": new("32768"), "max.message.bytes": new("4096")})
	producer := c.newClient(kgo.ProducerBatchMaxBytes(4000))

	var received, ended atomic.Int64
	seen := map[string]int{}
	stop := c.follow(topic, partitions, nil, func(r *kgo.Record, now time.Time) {
		if due := headerNumber(r, delaymsg.DeliverAt); now.UnixMilli() < due || r.Timestamp.UnixMilli() < due {
			t.Errorf("%s was due at %d, released at %d and received at %d", r.Value, due, r.Timestamp.UnixMilli(), now.UnixMilli())
		}
		if r.Value == nil {
			ended.Add(1)
			return
		}
		seen[string(r.Value)]++
		received.Add(1)
	})
	send := func(records ...*kgo.Record) {
		if err := producer.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	// A wave comes due over half a second. It returns in the middle of that.
	var staged int64
	release := func() (over time.Time) {
		first, before := time.Now().Add(100*time.Millisecond), staged
		var records []*kgo.Record
		for i := range wave {
			staged++
			records = append(records, stagedRecord(topic, i%partitions, fmt.Append(nil, staged), delaymsg.DeliverAt, first.UnixMilli()+rand.N[int64](500)))
		}
		send(append(records, stagedRecord(topic, 0, []byte("next year"), delaymsg.Delay, 365*24*time.Hour.Milliseconds()))...)
		wait.For(t, "releases to begin", func() bool { return received.Load() > before+wave/10 })
		return first.Add(500 * time.Millisecond)
	}

	for p := range 2 {
		leader := c.await(topic, "all replicas in sync", inSync)[p].Leader
		release()
		c.Kill(leader)
		t.Logf("killed broker %d with %d records to come", leader, staged-received.Load())
		wait.For(t, "the others to go on", func() bool { return received.Load() >= staged })
		c.Restart(leader)
	}
	over := release()
	for _, id := range c.IDs() {
		c.Kill(id)
	}
	wait.For(t, "the rest to come due", func() bool { return time.Now().After(over) })
	for _, id := range c.IDs() {
		c.Launch(id)
	}

	// These sort last, so any double would come before them.
	for p := range partitions {
		send(stagedRecord(topic, p, nil, delaymsg.Delay, 0))
	}
	wait.For(t, "the last records", func() bool { return ended.Load() >= partitions })
	stop()
	for n := range staged {
		if times := seen[fmt.Sprint(n+1)]; times != 1 {
			t.Fatalf("record %d came %d times", n+1, times)
		}
	}
	if received.Load() != staged {
		t.Fatalf("%d records came, of %d that were due", received.Load(), staged)
	}
}
