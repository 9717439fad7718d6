package system

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var (
	delayRate    = flag.Int("delay-rate", 10_000, "releases a second while lateness is measured")
	delayWindow  = flag.Duration("delay-window", 20*time.Second, "how long lateness is measured")
	delayLinger  = flag.Duration("delay-linger", 5*time.Millisecond, "linger of the producer of delayed records; the default is that of Kafka 4's")
	delayPending = flag.Int("delay-pending", 10_000_000, "far records in BenchmarkDelayManyPending and BenchmarkDelayManyIDs")
	delayBurst   = flag.Int("delay-burst", 1_000_000, "records in BenchmarkDelaySameInstant")
)

// labeler may give a staged record an id.
type labeler func(*kgo.Record) *kgo.Record

func withoutID(r *kgo.Record) *kgo.Record { return r }

// withID gives an id as long as a UUID.
func withID(r *kgo.Record) *kgo.Record {
	id := fmt.Appendf(nil, "order-%030d", rand.Uint64())
	r.Partition, r.Headers = delaymsg.PartitionOf(id, delayPartitions), append(r.Headers, kgo.RecordHeader{Key: delaymsg.ID, Value: id})
	return r
}

// stagedLateness stages records that are due in half a second to a second and a
// half, so that they leave in another order than they came.
func (c *cluster) stagedLateness(topic string, label labeler) lateness {
	value := delayValue()
	return c.measureLateness(topic, *delayLinger, *delayWindow, func(i int) *kgo.Record {
		return label(stagedRecord(topic, i%delayPartitions, value, delaymsg.DeliverAt, time.Now().UnixMilli()+500+rand.N[int64](1000)))
	}, func(r *kgo.Record) time.Time { return time.UnixMilli(headerNumber(r, delaymsg.DeliverAt)) })
}

// plainLateness counts from a record's timestamp plus a delay. Timestamps are
// rounded down to the millisecond, which adds half a one.
func (c *cluster) plainLateness(topic string, linger, window, delay time.Duration) lateness {
	value := delayValue()
	return c.measureLateness(topic, linger, window, func(i int) *kgo.Record {
		return &kgo.Record{Topic: topic, Partition: int32(i % delayPartitions), Value: value}
	}, func(r *kgo.Record) time.Time { return r.Timestamp.Add(delay) })
}

// compareWithPlain adds the time from send to receipt on an ordinary topic, without linger.
func (c *cluster) compareWithPlain(late lateness) map[string]float64 {
	c.createTopic("plain", delayPartitions)
	plain := c.plainLateness("plain", 0, *delayWindow/2, 0).p99()
	metrics := map[string]float64{"plain-p99-ms": plain, "p99/plain": late.p99() / plain}
	late.addTo(metrics, "")
	return metrics
}

// BenchmarkDelayStaged measures lateness through a staging topic, while it takes
// as many records as it releases. Goals at 10,000 a second: p99-ms at most 10,
// worst-ms at most 64, none early.
func BenchmarkDelayStaged(b *testing.B) {
	c := startCluster(b, replicas)
	c.createStaged("timers", delayPartitions, nil)
	report(b, c.compareWithPlain(c.stagedLateness("timers", withoutID)))
}

// BenchmarkDelayReleasing is BenchmarkDelayStaged with all records staged before
// the first is due. The goals are the same.
func BenchmarkDelayReleasing(b *testing.B) {
	const topic = "timers"
	c := startCluster(b, replicas)
	c.createStaged(topic, delayPartitions, nil)
	total := int(float64(*delayRate) * delayWindow.Seconds())
	first, value := time.Now().Add(2*time.Second+time.Duration(total)*10*time.Microsecond), delayValue()
	dueOrder := rand.Perm(total)
	c.pour(total, func(i int) *kgo.Record {
		due := first.Add(time.Duration(dueOrder[i]) * time.Second / time.Duration(*delayRate))
		return stagedRecord(topic, i%delayPartitions, value, delaymsg.DeliverAt, due.UnixMilli())
	})
	late := make(lateness, 0, total)
	var received atomic.Int64
	stop := c.follow(topic, delayPartitions, nil, func(r *kgo.Record, now time.Time) {
		late = append(late, now.Sub(time.UnixMilli(headerNumber(r, delaymsg.DeliverAt))).Seconds()*1000)
		received.Add(1)
	})
	if time.Until(first) < time.Second {
		b.Fatal("staging took until the records were nearly due")
	}
	time.Sleep(time.Until(first.Add(*delayWindow)))
	wait.For(b, "every record", func() bool { return received.Load() >= int64(total) })
	stop()
	report(b, c.compareWithPlain(late))
}

// BenchmarkDelayTopic is BenchmarkDelayStaged for delay.ms. Goals: p99-ms at
// most 10, worst-ms at most 100, none early.
func BenchmarkDelayTopic(b *testing.B) {
	c := startCluster(b, replicas)
	c.createWith("held", delayPartitions, map[string]*string{"delay.ms": new("1000"), "message.timestamp.type": new("LogAppendTime")})
	report(b, c.compareWithPlain(c.plainLateness("held", *delayLinger, *delayWindow, time.Second)))
}

// BenchmarkDelayManyPending stages records that are due within 30 days, in random
// order. Goals for 10 million: heap-B/pending at most 32, full/empty near 1,
// failover-s at most 5. The heap is the growth of the worst broker's anonymous
// memory, so it includes garbage and buffers.
func BenchmarkDelayManyPending(b *testing.B) { report(b, manyPending(b, withoutID)) }

// BenchmarkDelayManyIDs is BenchmarkDelayManyPending on two clusters in turn. In the
// second, both the far and the near records have ids. Goals for 10 million:
// heap-B/pending at most 100, and p99-ids/plain near 1.
func BenchmarkDelayManyIDs(b *testing.B) {
	var plain map[string]float64
	b.Run("plain", func(b *testing.B) {
		plain = manyPending(b, withoutID)
		report(b, plain)
	})
	b.Run("ids", func(b *testing.B) {
		metrics := manyPending(b, withID)
		if plain != nil {
			metrics["p50-ids/plain"], metrics["p99-ids/plain"] = metrics["full-p50-ms"]/plain["full-p50-ms"], metrics["full-p99-ms"]/plain["full-p99-ms"]
		}
		report(b, metrics)
	})
}

func manyPending(b *testing.B, label labeler) map[string]float64 {
	const topic = "timers"
	needRoom(b, int64(*delayPending)*2*delayValueBytes)
	c := startCluster(b, replicas)
	c.createStaged(topic, delayPartitions, nil)
	metrics := map[string]float64{}
	empty := c.stagedLateness(topic, label)
	empty.addTo(metrics, "empty-")

	heap, value, began := c.heapMB(), delayValue(), time.Now()
	c.pour(*delayPending, func(i int) *kgo.Record {
		return label(stagedRecord(topic, i%delayPartitions, value, delaymsg.Delay, (time.Hour + rand.N(30*24*time.Hour)).Milliseconds()))
	})
	metrics["staged/s"] = float64(*delayPending) / time.Since(began).Seconds()
	c.awaitQuietDisk()
	full := c.stagedLateness(topic, label)
	full.addTo(metrics, "full-")
	metrics["full/empty"] = full.p99() / empty.p99()
	metrics["heap-B/pending"] = c.heapMB().since(heap).max() * mb / float64(*delayPending)

	// A record a millisecond comes due in partition 0, from before its leader dies.
	const ticks = 10_000
	leader, first := c.await(topic, "its preferred leader", balanced)[0].Leader, time.Now().UnixMilli()
	var newest atomic.Int64
	c.follow(topic, 1, c.ends(topic), func(r *kgo.Record, _ time.Time) { newest.Store(r.Timestamp.UnixMilli()) })
	c.pour(ticks, func(i int) *kgo.Record { return stagedRecord(topic, 0, value, delaymsg.DeliverAt, first+int64(i)) })
	wait.For(b, "releases to begin", func() bool { return newest.Load() > 0 })
	began = time.Now()
	c.Kill(leader)
	dead := time.Now().UnixMilli()
	wait.For(b, "releases to go on", func() bool { return newest.Load() > dead })
	metrics["failover-s"] = time.Since(began).Seconds()
	began = time.Now()
	c.Restart(leader)
	metrics["restart-s"] = time.Since(began).Seconds()
	return metrics
}

// BenchmarkDelaySameInstant stages records that are all due at once, and counts
// from then until a consumer has the last. Meanwhile another topic is written.
// Goal for 1 million: drained/s at least 200,000.
func BenchmarkDelaySameInstant(b *testing.B) {
	const topic = "timers"
	needRoom(b, int64(*delayBurst)*4*delayValueBytes)
	c := startCluster(b, replicas)
	c.createStaged(topic, delayPartitions, nil)
	c.createTopic("other", delayPartitions)

	// Long enough for staging at 100,000 a second.
	due := time.Now().Add(2*time.Second + time.Duration(*delayBurst)*10*time.Microsecond).Truncate(time.Millisecond)
	value := delayValue()
	c.pour(*delayBurst, func(i int) *kgo.Record {
		return stagedRecord(topic, i%delayPartitions, value, delaymsg.DeliverAt, due.UnixMilli())
	})
	c.awaitQuietDisk()
	if time.Until(due) < time.Second {
		b.Fatal("staging took until the records were nearly due")
	}
	var received, early int
	var drained atomic.Pointer[time.Time]
	stop := c.follow(topic, delayPartitions, nil, func(_ *kgo.Record, now time.Time) {
		if now.Before(due) {
			early++
		}
		if received++; received == *delayBurst {
			drained.Store(new(now))
		}
	})

	var before, during samples
	var writing sync.WaitGroup
	time.Sleep(time.Until(due.Add(-time.Second)))
	writing.Go(func() {
		for i := 0; drained.Load() == nil && b.Context().Err() == nil; i++ {
			began := time.Now()
			c.mustAcknowledge(c.client.ProduceSync(b.Context(), &kgo.Record{Topic: "other", Partition: int32(i % delayPartitions), Value: value}).First())
			if ms := time.Since(began).Seconds() * 1000; time.Now().Before(due) {
				before.add(ms)
			} else {
				during.add(ms)
			}
		}
	})
	wait.For(b, fmt.Sprint(*delayBurst, " records"), func() bool { return drained.Load() != nil })
	writing.Wait()
	stop()
	report(b, map[string]float64{
		"drained/s": float64(*delayBurst) / drained.Load().Sub(due).Seconds(), "early": float64(early),
		"other-writes": float64(len(during)), "other-p99-ms": quantile(during, 0.99), "other-p99/idle": quantile(during, 0.99) / quantile(before, 0.99),
	})
}
