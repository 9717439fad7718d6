package dataapi_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestProduceAtEveryVersion(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	var stored []string
	for version := range int16(14) {
		value := fmt.Sprint("version ", version)
		req := tp.produceRequest(0, plain(t, value))
		req.Version = version
		got := tp.produce(req)
		if version < 3 {
			wantCode(t, value, got.ErrorCode, kerr.UnsupportedVersion)
			continue
		}
		wantCode(t, value, got.ErrorCode, nil)
		if got.BaseOffset != int64(len(stored)) || got.LogAppendTime != -1 || version >= 5 && got.LogStartOffset != 0 {
			t.Fatalf("%s gave %+v", value, got)
		}
		stored = append(stored, value)
	}
	wantValues(t, tp.fetch(tp.fetchRequest(0))[0], stored...)
}

func TestPipelinedProducesKeepTheirOrderAtAnyAcks(t *testing.T) {
	t.Parallel()
	if refused := pipeline(newTopic(t, lone, 1, nil), 1, 0, -1); refused > 0 {
		t.Fatalf("%d writes were refused", refused)
	}
}

// There is no acks=0 here, since its refusal would close the connection.
func TestPipelinedProducesKeepTheirOrderWhileReplicating(t *testing.T) {
	t.Parallel()
	wait.For(t, "a pipeline with no refusal", func() bool { return pipeline(newTopic(t, trio, 1, nil), 1, -1) == 0 })
}

// pipeline sends writes without waiting, at each of acks in turn, and checks that
// the topic holds in order all but those refused for want of a leader.
func pipeline(tp *topic, acks ...int16) (refused int) {
	t := tp.t
	value := func(i int) string { return fmt.Sprint(i, strings.Repeat("x", i)) }
	var reqs []kmsg.Request
	for i := range 600 { // enough to reuse request buffers while others await their commit
		req := tp.produceRequest(0, plain(t, value(i)))
		req.Acks = acks[i%len(acks)]
		reqs = append(reqs, req)
	}
	tp.conn.Send(reqs...)
	var stored []string
	for i, req := range reqs {
		if acks[i%len(acks)] == 0 {
			tp.conn.Skip()
		} else if got := wiretest.Receive[*kmsg.ProduceResponse](tp.conn, req).Topics[0].Partitions[0]; got.ErrorCode == kerr.NotLeaderForPartition.Code {
			continue
		} else if got.ErrorCode != 0 || got.BaseOffset != int64(len(stored)) {
			t.Fatalf("request %d gave %+v", i, got)
		}
		stored = append(stored, value(i))
	}
	tp.write(0, plain(t, "last")) // commits all before it
	wantValues(t, tp.read(0), append(stored, "last")...)
	return len(reqs) - len(stored)
}

func TestAcksZero(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	req := tp.produceRequest(0, plain(t, "unanswered"))
	req.Acks = 0
	leaving := tp.reconnected().conn
	leaving.Send(slices.Repeat([]kmsg.Request{req}, 500)...)
	leaving.Close()
	wait.For(t, "all that was sent before closing", func() bool { return tp.end().Offset == 500 })

	follower := newFollower(t)
	req = follower.produceRequest(0, plain(t, "refused"))
	req.Acks = 0
	follower.conn.Send(req)
	follower.conn.AwaitClose()
}

func TestRefusedBatches(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	good := plain(t, "good")
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	zeros := batch.Record{Value: make([]byte, 1<<20)}
	with := func(change func(*kmsg.ProduceRequest)) *kmsg.ProduceRequest {
		req := tp.produceRequest(0, build(t, batch.Zstd, anonymous, zeros))
		change(req)
		return req
	}
	for name, test := range map[string]struct {
		req  *kmsg.ProduceRequest
		want error
	}{
		"bad checksum":      {tp.produceRequest(0, flipped), kerr.CorruptMessage},
		"cut off":           {tp.produceRequest(0, good[:len(good)-1]), kerr.CorruptMessage},
		"null":              {tp.produceRequest(0, nil), kerr.CorruptMessage},
		"two batches":       {tp.produceRequest(0, slices.Concat(good, good)), kerr.InvalidRecord},
		"oversize":          {tp.produceRequest(0, build(t, batch.None, anonymous, zeros)), kerr.MessageTooLarge},
		"bomb":              {tp.produceRequest(0, build(t, batch.Zstd, anonymous, slices.Repeat([]batch.Record{zeros}, 65)...)), kerr.MessageTooLarge},
		"unknown partition": {tp.produceRequest(1, good), kerr.UnknownTopicOrPartition},
		"negative":          {tp.produceRequest(-1, good), kerr.UnknownTopicOrPartition},
		"internal topic":    {with(func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "__consumer_offsets" }), kerr.InvalidTopicException},
		"acks 2":            {with(func(r *kmsg.ProduceRequest) { r.Acks = 2 }), kerr.InvalidRequiredAcks},
		"zstd too early":    {with(func(r *kmsg.ProduceRequest) { r.Version = 6 }), kerr.UnsupportedCompressionType},
	} {
		got := tp.produce(test.req)
		wantCode(t, name, got.ErrorCode, test.want)
		if got.BaseOffset != -1 || test.req.Version >= 8 && got.ErrorMessage == nil {
			t.Errorf("%s gave %+v", name, got)
		}
	}
	follower := newFollower(t)
	wantCode(t, "follower", follower.produce(follower.produceRequest(0, good)).ErrorCode, kerr.NotLeaderForPartition)

	// A refused batch does not take its neighbour with it, and none was stored.
	req := tp.produceRequest(7, good)
	req.Topics = append(req.Topics, tp.produceRequest(0, good).Topics...)
	if got := wiretest.Ask[*kmsg.ProduceResponse](tp.conn, req).Topics[1].Partitions[0]; got.ErrorCode != 0 || got.BaseOffset != 0 {
		t.Fatalf("the good batch gave %+v", got)
	}
}

func TestLargestBatch(t *testing.T) {
	t.Parallel()
	const limit = 64 << 20
	tp := newTopic(t, trio, 1, map[string]string{"max.message.bytes": fmt.Sprint(limit)})
	value := bytes.Repeat([]byte("0123456789abcdef"), limit/16)[:limit-74]
	sent := build(t, batch.None, anonymous, batch.Record{Time: 1 << 42, Value: value})
	if len(sent) != limit {
		t.Fatalf("the batch has %d bytes", len(sent))
	}
	tp.write(0, sent)
	// The base offset and leader epoch are the broker's.
	if got := tp.read(0).RecordBatches; len(got) != limit || !bytes.Equal(got[16:], sent[16:]) {
		t.Fatalf("got %d other bytes back", len(got))
	}
}

func TestEveryCodecIsStoredAsSent(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, trio, 1, nil)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	value := func(i int) string { return strings.Repeat(batch.Codec(i).String(), 500) }
	for i, codec := range codecs {
		client := brokertest.Client(t, trio.Addrs(), kgo.ProducerBatchCompression(codec), kgo.DefaultProduceTopic(tp.name))
		if err := client.ProduceSync(t.Context(), kgo.StringRecord(value(i))).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	stored := split(t, tp.read(0).RecordBatches)
	if len(stored) != len(codecs) {
		t.Fatalf("%d batches are stored", len(stored))
	}
	consumer := brokertest.Client(t, trio.Addrs(), kgo.ConsumeTopics(tp.name))
	for i := 0; i < len(codecs); {
		fetches := consumer.PollFetches(t.Context())
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		for r := range fetches.RecordsAll() {
			if string(r.Value) != value(i) || stored[i].Codec() != batch.Codec(i) {
				t.Fatalf("record %d is %.20q, stored as %s", i, r.Value, stored[i].Codec())
			}
			i++
		}
	}
}

func TestLogAppendTime(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, map[string]string{"message.timestamp.type": "LogAppendTime"})
	before := time.Now().UnixMilli()
	got := tp.produce(tp.produceRequest(0, plain(t, "a"))).LogAppendTime
	if stored := split(t, tp.fetch(tp.fetchRequest(0))[0].RecordBatches)[0].MaxTime(); got < before || got != stored {
		t.Fatalf("produced after %d, answered %d, stored %d", before, got, stored)
	}
}

func TestIdempotentProducer(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, trio, 1, nil)
	var ids []int64
	for version := range int16(6) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.Version = version
		got := wiretest.Ask[*kmsg.InitProducerIDResponse](tp.at(trio, int32(version%3+1)).conn, req)
		if got.ErrorCode != 0 || got.ProducerID < 0 || got.ProducerEpoch != 0 || slices.Contains(ids, got.ProducerID) {
			t.Fatalf("version %d gave %+v after ids %v", version, got, ids)
		}
		ids = append(ids, got.ProducerID)
	}
	send := func(sequence int32, want error) (got kmsg.ProduceResponseTopicPartition) {
		record := batch.Record{Time: 1 << 42, Value: fmt.Append(nil, sequence)}
		tp.atLeader(fmt.Sprint("produce sequence ", sequence), want, func() int16 {
			got = tp.produce(tp.produceRequest(0, build(t, batch.None, batch.Producer{ID: ids[0], Sequence: sequence}, record)))
			return got.ErrorCode
		})
		return got
	}
	for _, sequence := range []int32{0, 1, 0, 1, 2} {
		if got := send(sequence, nil); got.BaseOffset != int64(sequence) {
			t.Fatalf("sequence %d gave %+v", sequence, got)
		}
	}
	send(5, kerr.OutOfOrderSequenceNumber)
	wantValues(t, tp.read(0), "0", "1", "2")
}

func TestBatchDoesNotOvertakeOneThatRanOutOfTime(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	slow := build(t, batch.Gzip, anonymous, slices.Repeat([]batch.Record{{Time: 1 << 42}}, 100_000)...)
	from := batch.Producer{ID: 1 << 40}
	next := func() []byte { return build(t, batch.None, from, batch.Record{Time: 1 << 42}) }
	wait.For(t, "a first batch to be left out", func() bool {
		from.ID++
		req := tp.produceRequest(0, slow)
		req.TimeoutMillis = 1
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Records: next()})
		message := wiretest.Ask[*kmsg.ProduceResponse](tp.conn, req).Topics[0].Partitions[1].ErrorMessage
		return message != nil && strings.Contains(*message, "used up its time")
	})
	from.Sequence = 1
	wantCode(t, "the second batch", tp.produce(tp.produceRequest(0, next())).ErrorCode, kerr.OutOfOrderSequenceNumber)
	for from.Sequence = range 2 {
		wantCode(t, "the retry", tp.produce(tp.produceRequest(0, next())).ErrorCode, nil)
	}
}
