package system

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/worker"
)

var queueRecords = flag.Int("queue-records", 10_000, "records in each round of BenchmarkQueueWorkers")

const (
	queueHandlers = 32
	handlerTime   = 10 * time.Millisecond
)

// BenchmarkQueueWorkers has 32 handlers of 10 ms share one partition: in one
// program, in 32, and in one beside a record that always fails. The ideal is the
// same handlers with no queue. Goals: every of-ideal at least 0.9.
func BenchmarkQueueWorkers(b *testing.B) {
	c := startCluster(b, replicas)
	c.createTopic(jobsTopic, 1)
	var records []*kgo.Record
	for range *queueRecords {
		records = append(records, &kgo.Record{Topic: jobsTopic, Value: make([]byte, 100)})
	}
	if err := c.client.ProduceSync(b.Context(), records...).FirstErr(); err != nil {
		b.Fatal(err)
	}
	var ideal, one, many, poison samples
	for i := range rounds {
		ideal.add(idealRate())
		one.add(c.workRate(fmt.Sprint("one", i), 1, false) / ideal[i])
		many.add(c.workRate(fmt.Sprint("many", i), queueHandlers, false) / ideal[i])
		poison.add(c.workRate(fmt.Sprint("poison", i), 1, true) / ideal[i])
	}
	report(b, map[string]float64{
		"ideal-records/s": ideal.median(), "of-ideal": one.median(), "32-programs-of-ideal": many.median(), "poisoned-of-ideal": poison.median(),
	})
}

func idealRate() float64 {
	const each = 50
	began := time.Now()
	var handlers sync.WaitGroup
	for range queueHandlers {
		handlers.Go(func() {
			for range each {
				time.Sleep(handlerTime)
			}
		})
	}
	handlers.Wait()
	return queueHandlers * each / time.Since(began).Seconds()
}

// workRate returns the records handled a second, after the first fifth, during
// which the programs join.
func (c *cluster) workRate(queue string, programs int, poison bool) float64 {
	ctx, stop := context.WithCancel(c.t.Context())
	defer stop()
	cfg := worker.Config{
		Brokers: c.Addrs(), Queue: queue, Topics: []string{jobsTopic}, Concurrency: queueHandlers / programs,
		MaxAttempts: 10_000, Backoff: time.Millisecond, MaxBackoff: time.Millisecond,
	}
	from, to := int64(*queueRecords/5), int64(*queueRecords-2*queueHandlers)
	var handled atomic.Int64
	var began, ended time.Time
	var running sync.WaitGroup
	for range programs {
		running.Go(func() {
			defer stop()
			if err := worker.Run(ctx, cfg, func(_ context.Context, r worker.Record) error {
				if time.Sleep(handlerTime); poison && r.Offset == 0 {
					return errors.New("it always fails")
				}
				switch handled.Add(1) {
				case from:
					began = time.Now()
				case to:
					ended = time.Now()
					stop()
				}
				return nil
			}); err != nil {
				c.t.Error(err)
			}
		})
	}
	running.Wait()
	return float64(to-from) / ended.Sub(began).Seconds()
}
