package system

import (
	"crypto/rand"
	"flag"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

var txnWindow = flag.Duration("txn-window", 2*time.Second, "length of each round of BenchmarkTransactions")

// BenchmarkTransactions compares one producer that commits every 100 ms with
// the same producer outside transactions. Goals: both of-plain at least 0.9.
func BenchmarkTransactions(b *testing.B) {
	const topic = "transactions"
	needRoom(b, int64(3*rounds*txnWindow.Seconds())*200*mb)
	c := startCluster(b, replicas)
	c.createTopic(topic, basePartitions)
	newClient := func(versions *kversion.Versions, opts ...kgo.Opt) *kgo.Client {
		// What is buffered at a commit must drain first, so more buffer would only make transactions longer.
		return c.newClient(append(opts, kgo.DefaultProduceTopic(topic), kgo.MaxVersions(versions), kgo.MaxBufferedRecords(4*requestRecords))...)
	}
	plain, current := newClient(kversion.Stable()), newClient(kversion.Stable(), kgo.TransactionalID("current"))
	original := newClient(kversion.V3_6_0(), kgo.TransactionalID("original"))

	var base, v2, v1, rate samples
	for i := range rounds {
		base.add(c.stream(plain, false).mbPerSecond())
		rate.add(c.stream(current, true).mbPerSecond())
		v2.add(rate[i] / base[i])
		v1.add(c.stream(original, true).mbPerSecond() / base[i])
	}
	b.Logf("by round: plain %.0f MB/s; of that, version 2 %.2f and the original protocol %.2f", base, v2, v1)
	report(b, map[string]float64{
		"plain-MB/s": base.median(), "txn-MB/s": rate.median(), "of-plain": v2.median(), "original-of-plain": v1.median(),
	})
}

// stream sends records for one window, as fast as they are taken.
func (c *cluster) stream(client *kgo.Client, transactional bool) transfer {
	const commitEvery = 100 * time.Millisecond
	ctx, value := c.t.Context(), make([]byte, recordBytes)
	_, _ = rand.Read(value)
	check := func(_ *kgo.Record, err error) {
		if err != nil {
			c.t.Error(err)
		}
	}
	var sent int64
	began := time.Now()
	for due := began.Add(commitEvery); time.Since(began) < *txnWindow && !c.t.Failed(); due = due.Add(commitEvery) {
		if transactional {
			check(nil, client.BeginTransaction())
		}
		for time.Now().Before(due) {
			for range 10 * basePartitions {
				client.Produce(ctx, &kgo.Record{Partition: int32(sent % basePartitions), Value: value}, check)
				sent++
			}
		}
		if transactional {
			check(nil, client.Flush(ctx))
			check(nil, client.EndTransaction(ctx, kgo.TryCommit))
		}
	}
	check(nil, client.Flush(ctx))
	return transfer{sent * recordBytes, time.Since(began)}
}
