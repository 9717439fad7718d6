package system

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/wait"
)

// ledger keeps a topic under load from an idempotent producer at acks=all.
// Each record holds its number within its partition, so a partition is right
// only if record n is at offset n.
type ledger struct {
	c      *cluster
	topic  string
	client *kgo.Client
	stop   func()

	mu    sync.Mutex
	sent  []int64 // by partition
	acked []int64
}

func startLedger(c *cluster, topic string, partitions int) *ledger {
	l := &ledger{c: c, topic: topic, client: c.newClient(), sent: make([]int64, partitions), acked: make([]int64, partitions)}
	done := make(chan struct{})
	var writers sync.WaitGroup
	for p := range partitions {
		writers.Go(func() { l.write(int32(p), done) })
	}
	l.stop = sync.OnceFunc(func() { close(done); writers.Wait() })
	c.t.Cleanup(l.stop)
	return l
}

// write keeps a window of records in flight, so that a fault always meets some.
func (l *ledger) write(partition int32, done <-chan struct{}) {
	ctx := l.c.t.Context()
	window := make(chan struct{}, 64)
	for {
		select {
		case <-done:
			return
		case window <- struct{}{}:
		}
		l.mu.Lock()
		n := l.sent[partition]
		l.sent[partition]++
		l.mu.Unlock()
		record := &kgo.Record{Topic: l.topic, Partition: partition, Value: make([]byte, 256)}
		binary.BigEndian.PutUint64(record.Value, uint64(n))
		l.client.Produce(ctx, record, func(r *kgo.Record, err error) {
			if ctx.Err() != nil {
				return
			}
			if err != nil || r.Offset != n {
				l.c.t.Errorf("partition %d: record %d was answered with offset %d, error %v", partition, n, r.Offset, err)
				return // without reopening the window, so that one fault is not reported for ever
			}
			l.mu.Lock()
			l.acked[partition]++
			l.mu.Unlock()
			<-window
		})
	}
}

// awaitProgress returns once every partition has acknowledged n records that were sent after the call.
func (l *ledger) awaitProgress(n int64) {
	l.c.t.Helper()
	l.mu.Lock()
	before := append([]int64(nil), l.sent...)
	l.mu.Unlock()
	wait.For(l.c.t, "writes to be acknowledged", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for p, acked := range l.acked {
			if acked < before[p]+n {
				return l.c.t.Failed()
			}
		}
		return true
	})
}

// audit ends the load, and checks that the topic holds each record once, in order.
func (l *ledger) audit() {
	t := l.c.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	l.stop()
	if err := l.client.Flush(ctx); err != nil {
		t.Fatalf("flush: %v", err)
	}
	var ends kadm.ListedOffsets
	wait.For(t, "the end offsets", func() bool {
		var err error
		ends, err = kadm.NewClient(l.c.client).ListEndOffsets(ctx, l.topic)
		return err == nil && ends.Error() == nil
	})
	var unread int64
	for p, sent := range l.sent {
		if end, _ := ends.Lookup(l.topic, int32(p)); end.Offset != sent {
			t.Fatalf("partition %d holds %d records, but %d were acknowledged", p, end.Offset, sent)
		}
		unread += sent
	}
	reader := l.c.newClient(kgo.ConsumeTopics(l.topic), kgo.FetchMaxWait(100*time.Millisecond))
	defer reader.Close()
	next := make([]int64, len(l.sent))
	for unread > 0 {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("with %d records unread: %v", unread, err)
		}
		for r := range fetches.RecordsAll() {
			n := int64(binary.BigEndian.Uint64(r.Value))
			if want := next[r.Partition]; n != want || r.Offset != want {
				t.Fatalf("partition %d: expected record %d, read record %d at offset %d", r.Partition, want, n, r.Offset)
			}
			next[r.Partition]++
			unread--
		}
	}
}
