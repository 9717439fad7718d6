package system

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// The load generator shares its cores with the brokers, so it sends batches
// that were built once, and counts fetched batches without decoding them.
const (
	recordBytes      = 1 << 10
	requestRecords   = 1000 // a request of about 1 MiB, and
	requestsInFlight = 5    // five of them a broker: the defaults of Kafka's producer
)

// randomBatch encodes a batch of records with incompressible values.
func randomBatch(records int) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(records - 1), NumRecords: int32(records), FirstTimestamp: now, MaxTimestamp: now,
	}
	for i := range records {
		record := kmsg.Record{OffsetDelta: int32(i), Value: make([]byte, recordBytes)}
		_, _ = rand.Read(record.Value)
		record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte of a zero length
		batch.Records = record.AppendTo(batch.Records)
	}
	raw := batch.AppendTo(nil)
	batch.Length = int32(len(raw) - 12)
	batch.CRC = int32(crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(raw[:0])
}

// byLeader groups partition numbers by the broker that leads them.
func byLeader(partitions []partitionState) map[int32][]int32 {
	groups := map[int32][]int32{}
	for _, p := range partitions {
		if led(p) {
			groups[p.Leader] = append(groups[p.Leader], p.Partition)
		}
	}
	return groups
}

// produce writes batch to each partition at acks=all, in one request. It
// returns those that took it, and an error if any did not.
func produce(ctx context.Context, leader *kgo.Broker, topic string, partitions []int32, batch []byte) (written []int32, err error) {
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, 30_000
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic}}
	for _, p := range partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return nil, err
	}
	for _, p := range resp.Topics[0].Partitions {
		if p.ErrorCode != 0 {
			err = fmt.Errorf("produce to %s-%d: %w", topic, p.Partition, kerr.ErrorForCode(p.ErrorCode))
			continue
		}
		written = append(written, p.Partition)
	}
	return written, err
}

// transfer is an amount of payload, and the time that it took.
type transfer struct {
	bytes int64
	took  time.Duration
}

func (t transfer) mbPerSecond() float64 { return float64(t.bytes) / 1e6 / t.took.Seconds() }

// fill writes at least size bytes of payload as fast as the brokers take them.
// Each request has a batch for every partition that its broker leads, so the
// more partitions, the smaller the batches.
func (c *cluster) fill(topic string, size int64) transfer {
	c.t.Helper()
	leaders := byLeader(c.await(topic, "its preferred leader", balanced))
	widest := 0
	for _, partitions := range leaders {
		widest = max(widest, len(partitions))
	}
	records := max(1, requestRecords/widest)
	batch := randomBatch(records)

	var written atomic.Int64
	var senders errgroup.Group
	began := time.Now()
	for id, partitions := range leaders {
		for range requestsInFlight {
			senders.Go(func() error {
				for written.Load() < size {
					if _, err := produce(c.t.Context(), c.client.Broker(int(id)), topic, partitions, batch); err != nil {
						return err
					}
					written.Add(int64(len(partitions) * records * recordBytes))
				}
				return nil
			})
		}
	}
	if err := senders.Wait(); err != nil {
		c.t.Fatal(err)
	}
	return transfer{written.Load(), time.Since(began)}
}

// writeEverywhere returns once each partition has acknowledged a record.
func (c *cluster) writeEverywhere(topic string, partitions int) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Minute)
	defer cancel()
	batch := randomBatch(1)
	var mu sync.Mutex
	done := map[int32]bool{}
	for retry := time.Tick(20 * time.Millisecond); ; <-retry {
		states, _ := describe(ctx, c.client, topic) // any failure is retried
		var senders sync.WaitGroup
		for id, pending := range byLeader(slices.DeleteFunc(states, func(p partitionState) bool { return done[p.Partition] })) {
			senders.Go(func() {
				written, _ := produce(ctx, c.client.Broker(int(id)), topic, pending, batch)
				mu.Lock()
				defer mu.Unlock()
				for _, p := range written {
					done[p] = true
				}
			})
		}
		senders.Wait()
		if len(done) == partitions {
			return
		}
		if ctx.Err() != nil {
			c.t.Fatalf("only %d of %d partitions became writable", len(done), partitions)
		}
	}
}

// read fetches each partition from one offset to another, or until ctx ends.
// The offsets are indexed by partition.
func (c *cluster) read(ctx context.Context, topic string, from, to []int64) (transfer, error) {
	states, err := describe(ctx, c.client, topic)
	if err != nil {
		return transfer{}, err
	}
	next := slices.Clone(from)
	var readers errgroup.Group
	began := time.Now()
	for id, partitions := range byLeader(states) {
		readers.Go(func() error {
			for ctx.Err() == nil {
				partitions = slices.DeleteFunc(partitions, func(p int32) bool { return next[p] >= to[p] })
				if len(partitions) == 0 {
					break
				}
				if err := fetch(c.t.Context(), c.client.Broker(int(id)), topic, partitions, next); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = readers.Wait()
	total := transfer{took: time.Since(began)}
	for p := range next {
		total.bytes += (next[p] - from[p]) * recordBytes
	}
	return total, err
}

// fetch makes one request with the limits of Kafka's consumer, and moves next past what came.
func fetch(ctx context.Context, leader *kgo.Broker, topic string, partitions []int32, next []int64) error {
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = 500, 1, 50<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for _, p := range partitions {
		want := kmsg.NewFetchRequestTopicPartition()
		want.Partition, want.FetchOffset, want.PartitionMaxBytes = p, next[p], 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, want)
	}
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return err
	}
	for _, p := range resp.Topics[0].Partitions {
		if p.ErrorCode != 0 {
			return fmt.Errorf("fetch from %s-%d: %w", topic, p.Partition, kerr.ErrorForCode(p.ErrorCode))
		}
		var batch kmsg.RecordBatch
		for raw := p.RecordBatches; batch.ReadFrom(raw) == nil; raw = raw[12+binary.BigEndian.Uint32(raw[8:]):] {
			next[p.Partition] = batch.FirstOffset + int64(batch.LastOffsetDelta) + 1
		}
	}
	return nil
}
