package kafka

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// A kgoSender uses kgo with the SDK's settings but not the SDK, which copies every message.
type kgoSender struct {
	client  *kgo.Client
	size    int
	keySize int
	pattern kgo.Record // what all records share
	spare   chan *kgoBurst
}

// A kgoBurst holds the records of one burst. kgo answers a partition's records in order.
type kgoBurst struct {
	burst    *load.Burst
	records  []kgo.Record
	values   []byte
	keys     []byte
	left     int // not answered by kgo
	good     int // answered by kgo, and not passed on
	answered func(*kgo.Record, error)
}

func (t *topic) kgoSender(ctx context.Context) (_ load.Sender, err error) {
	opts := client.ProduceOptions(wireAcks[t.spec.Acks])
	const spareBursts = 1024
	s := &kgoSender{size: t.spec.Size, keySize: t.spec.KeySize(), pattern: kgo.Record{Topic: t.name}, spare: make(chan *kgoBurst, spareBursts)}
	if t.spec.Pattern == load.Delay && t.spec.DelayBy == "record" {
		s.pattern.Topic = delaymsg.Staging(t.name)
		s.pattern.Headers = []kgo.RecordHeader{{Key: delaymsg.Delay, Value: strconv.AppendInt(nil, t.spec.Delay.Milliseconds(), 10)}}
		opts = append(opts, kgo.AllowAutoTopicCreation())
	}
	s.client, err = client.Connect(ctx, t.config, append(opts,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecs[t.spec.Compression]),
		kgo.ProducerLinger(0), // the generator lingers
		kgo.ProducerBatchMaxBytes(int32(BatchBytes(t.spec))),
		kgo.MaxBufferedRecords(2*t.spec.WindowRecords()),
		kgo.RecordDeliveryTimeout(deliveryTimeout),
		kgo.UnknownTopicRetries(-1),
	)...)
	return s, err
}

func (s *kgoSender) Send(b *load.Burst) {
	var k *kgoBurst
	select {
	case k = <-s.spare:
	default:
		k = s.newBurst()
	}
	count := b.Count
	if len(k.records) < count {
		k.records, k.values = make([]kgo.Record, count), make([]byte, count*s.size)
		k.keys = make([]byte, count*s.keySize)
	}
	k.burst, k.left = b, count
	for i := range count {
		r := &k.records[i]
		*r = s.pattern
		r.Partition, r.Timestamp, r.Value = int32(b.Partition), b.Time, k.values[i*s.size:][:s.size]
		if b.Fill(i, r.Value); s.keySize > 0 {
			r.Key = b.AppendKey(k.keys[i*s.keySize:][:0], i)
		}
		s.client.Produce(context.Background(), r, k.answered)
	}
}

// newBurst passes successes on together, at the last record's time. That is the
// time of all, unless the end of a batch divides the burst.
func (s *kgoSender) newBurst() *kgoBurst {
	k := new(kgoBurst)
	k.answered = func(_ *kgo.Record, err error) {
		if k.left--; err == nil {
			k.good++
		}
		if k.good > 0 && (err != nil || k.left == 0) {
			k.burst.Answer(k.good, nil)
			k.good = 0
		}
		if err != nil {
			k.burst.Answer(1, err)
		}
		if k.left == 0 {
			select {
			case s.spare <- k:
			default:
			}
		}
	}
	return k
}

func (s *kgoSender) Close() { s.client.Close() }

type kgoReceiver struct {
	client  *kgo.Client
	start   map[string]map[int32]kgo.Offset
	delayed bool
}

func (t *topic) kgoReceiver(ctx context.Context, partitions []int32) (load.Receiver, error) {
	r := &kgoReceiver{start: map[string]map[int32]kgo.Offset{t.name: {}}, delayed: t.spec.Pattern == load.Delay}
	for _, partition := range partitions {
		r.start[t.name][partition] = kgo.NewOffset().At(0)
	}
	var err error
	r.client, err = client.Connect(ctx, t.config, append(client.ConsumeOptions(),
		kgo.FetchMaxPartitionBytes(fetchPartitionBytes), kgo.FetchMaxBytes(fetchBytes),
		// A marker moves the position, which must reach the partition's end.
		kgo.KeepControlRecords(),
	)...)
	return r, err
}

func (r *kgoReceiver) Receive(ctx context.Context, newTap func() *load.Tap) (err error) {
	// Not before, or kgo would fetch ahead of the clock.
	r.client.AddConsumePartitions(r.start)
	for tap := newTap(); err == nil; {
		fetches := r.client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if p.Err != nil && !client.Transient(p.Err) {
				err = fmt.Errorf("read partition %d: %w", p.Partition, p.Err)
			}
			if len(p.Records) > 0 {
				r.pass(tap, p)
			}
		})
	}
	return err
}

func (r *kgoReceiver) pass(tap *load.Tap, p kgo.FetchTopicPartition) {
	tap.Begin(int(p.Partition))
	for _, record := range p.Records {
		switch {
		case record.Attrs.IsControl():
		case r.delayed:
			tap.Delayed(record.Key, record.Value, dueAt(record))
		default:
			tap.Keyed(record.Key, record.Value)
		}
	}
	tap.Done(p.Records[len(p.Records)-1].Offset + 1)
}

func dueAt(record *kgo.Record) time.Time {
	for _, h := range record.Headers {
		if h.Key == delaymsg.DueAt {
			if ms, err := strconv.ParseInt(string(h.Value), 10, 64); err == nil {
				return time.UnixMilli(ms)
			}
		}
	}
	return time.Time{}
}

func (r *kgoReceiver) Close() { r.client.Close() }
