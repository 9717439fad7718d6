package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

const (
	// A send waits while this much is unanswered.
	windowBytes      = 16 << 20
	maxWindowRecords = 1 << 16
	minWindowRecords = 2

	// runBytes go to one partition before the next, as with a keyless producer.
	runBytes = 64 << 10

	deliveryTimeout = 30 * time.Second
)

// A kafkaAgent drives a system that speaks Kafka's protocol. It uses kgo with
// the SDK's settings but not the SDK, which copies every message.
type kafkaAgent struct {
	scenario Scenario
	topic    string
	producer *kgo.Client
	consumer *kgo.Client
	readTo   []atomic.Int64 // per partition: the next offset to read
}

func connectKafkaAgent(ctx context.Context, cluster client.Config, topic string, s Scenario) (*kafkaAgent, error) {
	opts, err := client.ProduceOptions(ackLevels[s.Acks].wire)
	if err != nil {
		return nil, err
	}
	a := &kafkaAgent{scenario: s, topic: topic, readTo: make([]atomic.Int64, s.Partitions)}
	a.producer, err = client.Connect(ctx, cluster, append(opts,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(int32(batchBytes(s))),
		kgo.MaxBufferedRecords(2*maxWindowRecords),
		kgo.RecordDeliveryTimeout(deliveryTimeout),
		kgo.UnknownTopicRetries(-1),
	)...)
	if err != nil {
		return nil, err
	}
	partitions := map[int32]kgo.Offset{}
	for partition := range int32(s.Partitions) {
		partitions[partition] = kgo.NewOffset().At(0)
	}
	a.consumer, err = client.Connect(ctx, cluster, append(client.ConsumeOptions(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: partitions}),
		// Lets a consumer that has fallen behind take several batches a fetch.
		kgo.FetchMaxPartitionBytes(4<<20),
	)...)
	if err != nil {
		a.producer.Close()
		return nil, err
	}
	return a, nil
}

func (a *kafkaAgent) close() {
	a.producer.Close()
	a.consumer.Close()
}

// send produces as plan says, and returns once every send is answered.
func (a *kafkaAgent) send(ctx context.Context, plan *schedule, c *collector) error {
	size := a.scenario.Size
	free := make(chan *kgo.Record, min(max(windowBytes/size, minWindowRecords), maxWindowRecords))
	records, values := make([]kgo.Record, cap(free)), make([]byte, cap(free)*size)
	for i := range records {
		records[i].Topic, records[i].Value = a.topic, values[i*size:][:size]
		free <- &records[i]
	}
	answered := func(r *kgo.Record, err error) {
		c.answered(r.Value, r.Partition, plan.elapsed(), err)
		free <- r
	}
	run := max(runBytes/size, 1)
	for n := 0; ; n++ {
		r, err := take(ctx, free)
		if err != nil {
			return err
		}
		due, now, ok := plan.next(ctx)
		if !ok {
			break
		}
		r.Partition, r.Timestamp = int32(n/run%a.scenario.Partitions), plan.start.Add(now)
		c.issue(r.Value, r.Partition, due)
		a.producer.Produce(context.Background(), r, answered)
	}
	c.unsent = plan.owed()
	return cmp.Or(a.producer.Flush(ctx), ctx.Err())
}

// take avoids a two-way select, which costs several times a plain receive,
// while records are free.
func take(ctx context.Context, free <-chan *kgo.Record) (*kgo.Record, error) {
	select {
	case r := <-free:
		return r, ctx.Err()
	default:
	}
	select {
	case r := <-free:
		return r, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// receive consumes until ctx ends, which is no error.
func (a *kafkaAgent) receive(ctx context.Context, plan *schedule, c *collector) error {
	for {
		fetches := a.consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		now := plan.elapsed()
		var err error
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if p.Err != nil && !client.Transient(p.Err) {
				err = fmt.Errorf("read partition %d: %w", p.Partition, p.Err)
			}
			for _, r := range p.Records {
				c.received(r.Value, p.Partition, now)
			}
			if len(p.Records) > 0 {
				a.readTo[p.Partition].Store(p.Records[len(p.Records)-1].Offset + 1)
			}
		})
		if err != nil {
			return err
		}
	}
}

// unread counts the records before ends that receive has not passed on.
func (a *kafkaAgent) unread(ends []int64) (n int64) {
	for partition, end := range ends {
		n += max(end-a.readTo[partition].Load(), 0)
	}
	return n
}
