//go:build interop

package interop

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

type topicPartition struct {
	topic     string
	partition int32
}

// A history has the records of each partition in order, with all that a mirror must keep of them.
type history map[topicPartition][]string

func (h history) add(records ...*kgo.Record) {
	for _, r := range records {
		text := fmt.Sprintf("key %#v, time %d, headers %#v, value %.8x (null: %t)",
			r.Key, r.Timestamp.UnixMilli(), r.Headers, sha256.Sum256(r.Value), r.Value == nil)
		at := topicPartition{r.Topic, r.Partition}
		h[at] = append(h[at], text)
	}
}

func (h history) size() (n int) {
	for _, records := range h {
		n += len(records)
	}
	return n
}

func (h history) mustEqual(t *testing.T, what string, want history) {
	t.Helper()
	for at, wanted := range want {
		for i := range min(len(h[at]), len(wanted)) {
			if h[at][i] != wanted[i] {
				t.Fatalf("%s: record %d of %v has\n%s, want\n%s", what, i, at, h[at][i], wanted[i])
			}
		}
		if len(h[at]) != len(wanted) {
			t.Fatalf("%s: %v has %d records, want %d", what, at, len(h[at]), len(wanted))
		}
	}
	if h.size() != want.size() {
		t.Fatalf("%s: %d records are in partitions that nobody wrote to", what, h.size()-want.size())
	}
}

// programs are a team's producers and its consumer group, which move from cluster to cluster.
type programs struct {
	t *testing.T
	// partitions gives the count for each topic that is written.
	partitions map[string]int32
	// written has the committed records, and consumed what the group has been given, on all clusters.
	written, consumed history
	rounds            int

	plain, transactional, consumer *kgo.Client
}

const (
	liveGroup = "billing"
	// transactionalTopic gets an aborted transaction after each committed one, so its offsets differ between the clusters.
	transactionalTopic = "payments"
	// delayTopic gets a header that Raftwood refuses by default.
	delayTopic = "reminders"
)

func (p *programs) start(addrs []string) {
	producing := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(4 << 20)}
	p.plain = brokertest.Client(p.t, addrs, producing...)
	p.transactional = brokertest.Client(p.t, addrs, append(producing, kgo.TransactionalID("teller"), kgo.TransactionTimeout(waitTimeout))...)
	p.consumer = brokertest.Client(p.t, addrs, kgo.ConsumerGroup(liveGroup), kgo.ConsumeTopics(slices.Collect(maps.Keys(p.partitions))...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond))
}

func (p *programs) addTopic(name string, partitions int32) {
	p.partitions[name] = partitions
	p.consumer.AddConsumeTopics(name)
}

// round writes to every partition, and lets the group read.
func (p *programs) round() {
	p.rounds++
	for topic := range p.partitions {
		if topic != transactionalTopic {
			p.write(p.records(topic)...)
		}
	}
	committed := p.begin()
	p.end(kgo.TryCommit)
	p.written.add(committed...)
	p.begin()
	p.end(kgo.TryAbort)
	p.consume()
}

// records returns two for each partition of a topic. Their times are a day old, and go backwards.
func (p *programs) records(topic string) (records []*kgo.Record) {
	for partition := range p.partitions[topic] {
		at := time.Now().Add(-24 * time.Hour)
		full := &kgo.Record{Topic: topic, Partition: partition, Timestamp: at, Key: []byte(rand.Text()), Value: fmt.Append(nil, "\x00\xff", p.rounds)}
		full.Headers = []kgo.RecordHeader{{Key: "trace", Value: []byte{0, 0xff}}, {Key: "trace", Value: []byte{}}, {Key: "null"}}
		if topic == delayTopic {
			full.Headers = append(full.Headers, kgo.RecordHeader{Key: "x-delay", Value: []byte("5000")})
		}
		tombstone := &kgo.Record{Topic: topic, Partition: partition, Timestamp: at.Add(-time.Minute), Key: []byte(rand.Text())}
		if topic == transactionalTopic {
			tombstone.Key, tombstone.Value = nil, []byte{}
		}
		records = append(records, full, tombstone)
	}
	return records
}

func (p *programs) write(records ...*kgo.Record) {
	p.produce(p.plain, records)
	p.written.add(records...)
}

// writeLarge writes a record that is above the clients' default limit, however it is compressed.
func (p *programs) writeLarge(topic string) {
	r := &kgo.Record{Topic: topic, Value: make([]byte, 2<<20)}
	_, _ = rand.Read(r.Value) // it never fails
	p.write(r)
}

// begin leaves a transaction open, and returns its records.
func (p *programs) begin() []*kgo.Record {
	must(p.t, p.transactional.BeginTransaction())
	records := p.records(transactionalTopic)
	p.produce(p.transactional, records)
	return records
}

func (p *programs) end(how kgo.TransactionEndTry) {
	must(p.t, p.transactional.EndTransaction(p.t.Context(), how))
}

func (p *programs) produce(client *kgo.Client, records []*kgo.Record) {
	ctx, cancel := context.WithTimeout(p.t.Context(), waitTimeout)
	defer cancel()
	must(p.t, client.ProduceSync(ctx, records...).FirstErr())
}

func (p *programs) consume() {
	p.consumed.add(p.consumer.PollFetches(nil).Records()...) //nolint:staticcheck // nil asks for what is buffered
	must(p.t, p.consumer.CommitUncommittedOffsets(p.t.Context()))
}

func (p *programs) stop() {
	p.plain.Close()
	p.transactional.Close()
	p.consumer.Close()
}

// readCommitted returns the committed records from the given offsets to the ends of their partitions.
func readCommitted(t *testing.T, addrs []string, from kadm.Offsets) history {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	client := brokertest.Client(t, addrs, kgo.ConsumePartitions(from.KOffsets()), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, from.TopicsSet().Topics()...)
	must(t, err)
	must(t, ends.Error())
	unread := map[topicPartition]int64{}
	from.Each(func(o kadm.Offset) {
		if end := ends[o.Topic][o.Partition].Offset; o.At < end {
			unread[topicPartition{o.Topic, o.Partition}] = end
		}
	})
	found := history{}
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				found.add(r)
			}
			if at := (topicPartition{r.Topic, r.Partition}); r.Offset+1 >= unread[at] {
				delete(unread, at)
			}
		}
	}
	return found
}
