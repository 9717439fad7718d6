package broker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/worker"
)

func TestCompressionType(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(t *testing.T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	zstd := map[string]string{"compression.type": "zstd"}
	plain := kgo.ProducerBatchCompression(kgo.NoCompression())
	// expect reads a topic's first committed values, which must be stored with codec.
	expect := func(t *testing.T, topic string, codec kgo.CompressionCodecType, values ...string) {
		t.Helper()
		client := brokertest.Client(t, addrs, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		for len(values) > 0 {
			fetches := client.PollRecords(ctx, len(values))
			check(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				if string(r.Value) != values[0] || r.Attrs.CompressionType() != uint8(codec) {
					t.Fatalf("offset %d of %s is %q with codec %d, want %q with %d", r.Offset, topic, r.Value, r.Attrs.CompressionType(), values[0], codec)
				}
				values = values[1:]
			}
		}
	}

	t.Run("a producer's records", func(t *testing.T) {
		random, values := rand.New(rand.NewPCG(1, 2)), make([]string, 50_000)
		for i := range values {
			values[i] = fmt.Sprintf(`{"order":%d,"customer":%d,"status":"confirmed","currency":"EUR","warehouse":"north-%d","total":%d}`,
				i, random.IntN(1000), random.IntN(4), random.IntN(500))
		}
		stored := map[string]int64{}
		for name, codec := range map[string]kgo.CompressionCodecType{"producer": kgo.CodecNone, "zstd": kgo.CodecZstd} {
			brokertest.CreateTopic(t, addrs, name, 1, map[string]string{"compression.type": name})
			client := brokertest.Client(t, addrs, plain, kgo.DefaultProduceTopic(name), kgo.ProducerBatchMaxBytes(16<<10))
			var records []*kgo.Record
			for _, value := range values {
				records = append(records, kgo.StringRecord(value))
			}
			check(t, client.ProduceSync(ctx, records...).FirstErr())
			expect(t, name, codec, values...)
			dirs, err := kadm.NewClient(client).DescribeAllLogDirs(ctx, kadm.TopicsSet{name: {0: {}}})
			check(t, err)
			for _, dir := range dirs {
				stored[name] += dir.Size()
			}
		}
		if t.Logf("bytes stored: %v", stored); stored["zstd"] == 0 || stored["zstd"] > stored["producer"]/4 {
			t.Error("zstd saves too little")
		}
	})

	t.Run("transactions", func(t *testing.T) {
		brokertest.CreateTopic(t, addrs, "ledger", 1, zstd)
		client := brokertest.Client(t, addrs, plain, kgo.DefaultProduceTopic("ledger"), kgo.TransactionalID("ledger"))
		for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			check(t, client.BeginTransaction())
			check(t, client.ProduceSync(ctx, kgo.StringRecord(fmt.Sprint(commit))).FirstErr())
			check(t, client.EndTransaction(ctx, commit))
		}
		expect(t, "ledger", kgo.CodecZstd, "true")
	})

	t.Run("delayed records and dead letters", func(t *testing.T) {
		brokertest.CreateTopic(t, addrs, "jobs", 1, map[string]string{"compression.type": "zstd", "max.decompressed.message.bytes": "500"})
		brokertest.CreateTopic(t, addrs, "jobs.dead", 1, map[string]string{"compression.type": "gzip"})
		client := brokertest.Client(t, addrs, kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("__delay.jobs"))
		delay := []kgo.RecordHeader{{Key: "x-delay", Value: []byte("1")}}
		check(t, client.ProduceSync(ctx, &kgo.Record{Value: []byte("job"), Headers: delay}).FirstErr())
		expect(t, "jobs", kgo.CodecZstd, "job")
		if err := client.ProduceSync(ctx, &kgo.Record{Value: make([]byte, 500), Headers: delay}).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("staging a record over the target's max.decompressed.message.bytes: %v", err)
		}

		var running sync.WaitGroup
		defer running.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		running.Go(func() {
			reject := func(context.Context, worker.Record) error { return worker.Permanent(errors.New("bad")) }
			if err := worker.Run(ctx, worker.Config{Brokers: addrs, Queue: "jobs", Topics: []string{"jobs"}}, reject); ctx.Err() == nil {
				t.Errorf("the worker ended: %v", err)
			}
		})
		expect(t, "jobs.dead", kgo.CodecGzip, "job")
	})
}
