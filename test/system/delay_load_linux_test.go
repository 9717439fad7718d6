package system

import (
	"crypto/rand"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	delayPartitions = 3
	delayValueBytes = 100
)

func delayValue() []byte {
	value := make([]byte, delayValueBytes)
	_, _ = rand.Read(value)
	return value
}

func (c *cluster) mustAcknowledge(_ *kgo.Record, err error) {
	if err != nil && !c.t.Failed() {
		c.t.Error(err)
	}
}

// pour writes n records as fast as the brokers take them.
func (c *cluster) pour(n int, record func(i int) *kgo.Record) {
	c.t.Helper()
	producer := c.newClient(kgo.MaxBufferedRecords(100_000), kgo.ProducerLinger(20*time.Millisecond))
	defer producer.Close()
	for i := range n {
		producer.Produce(c.t.Context(), record(i), c.mustAcknowledge)
	}
	if err := producer.Flush(c.t.Context()); err != nil || c.t.Failed() {
		c.t.Fatal("staging failed", err)
	}
}

// lateness is how long after its time each record reached a consumer, in ms.
type lateness []float64

func (l lateness) p99() float64 { return quantile(l, 0.99) }

func (l lateness) addTo(metrics map[string]float64, prefix string) {
	worst, early := math.Inf(-1), 0.0
	for _, ms := range l {
		if worst = max(worst, ms); ms < 0 {
			early++
		}
	}
	metrics[prefix+"p50-ms"], metrics[prefix+"p99-ms"] = quantile(l, 0.5), l.p99()
	metrics[prefix+"worst-ms"], metrics[prefix+"early"] = worst, early
}

// measureLateness writes records at a steady rate for a while, in a burst every
// millisecond, and consumes them from a topic.
func (c *cluster) measureLateness(topic string, linger, window time.Duration, record func(i int) *kgo.Record, due func(*kgo.Record) time.Time) lateness {
	c.t.Helper()
	rate := *delayRate
	total := int(float64(rate) * window.Seconds())
	warmUp := total / 10 // while the clients connect
	late := make(lateness, 0, total)
	var received atomic.Int64
	stop := c.follow(topic, delayPartitions, c.ends(topic), func(r *kgo.Record, now time.Time) {
		if ms := now.Sub(due(r)).Seconds() * 1000; received.Add(1) > int64(warmUp) || ms < 0 {
			late = append(late, ms)
		}
	})
	producer := c.newClient(kgo.MaxBufferedRecords(total), kgo.ProducerLinger(linger))
	defer producer.Close()
	for began, sent := time.Now(), 0; sent < total; time.Sleep(time.Millisecond) {
		for owed := min(total, int(float64(rate)*time.Since(began).Seconds())); sent < owed; sent++ {
			producer.Produce(c.t.Context(), record(sent), c.mustAcknowledge)
		}
	}
	wait.For(c.t, "every record", func() bool { return received.Load() >= int64(total) })
	stop()
	return late
}
