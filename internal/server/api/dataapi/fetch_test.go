package dataapi_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// forEver outlasts the connection's timeout, so a missed wake-up fails its test.
const forEver = 60_000

func TestFetchEncodesAsKmsgDoesAtEveryVersion(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 3, nil)
	batches := [][]byte{plain(t, "small", "too"), plain(t, strings.Repeat("large", 5000)), plain(t, "last")}
	tp.write(0, batches...)
	epoch := tp.end().LeaderEpoch
	for i, offset := range []int64{0, 2, 3} {
		batch.Batch(batches[i]).Stamp(offset, epoch)
	}
	for version := int16(4); version <= 17; version++ {
		unknown := kerr.UnknownTopicOrPartition.Code
		if version >= 13 {
			unknown = kerr.UnknownTopicID.Code
		}
		for isolation := range int8(2) {
			answer := func(partition int32, code int16, start, end int64, records ...[]byte) kmsg.FetchResponseTopicPartition {
				p := kmsg.NewFetchResponseTopicPartition()
				p.Partition, p.ErrorCode, p.LogStartOffset, p.HighWatermark, p.LastStableOffset = partition, code, start, end, end
				p.RecordBatches = append([]byte{}, slices.Concat(records...)...)
				if isolation == 1 {
					p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
				}
				return p
			}
			want := kmsg.FetchResponse{Version: version, Topics: []kmsg.FetchResponseTopic{
				{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.FetchResponseTopicPartition{
					answer(0, 0, 0, 4, batches...), answer(1, 0, 0, 0), answer(2, kerr.OffsetOutOfRange.Code, 0, 0),
				}},
				{Topic: "absent", Partitions: []kmsg.FetchResponseTopicPartition{answer(0, unknown, -1, -1)}},
			}}
			req := tp.fetchRequest(1, 0, 9)
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: "absent", Partitions: req.Topics[0].Partitions[:1]})
			req.Version, req.IsolationLevel = version, isolation
			tp.conn.Send(req)
			if got := tp.conn.ReceiveBody(req); !bytes.Equal(got, want.AppendTo(nil)) {
				t.Fatalf("version %d, isolation %d:\n got %.150x\nwant %.150x", version, isolation, got, want.AppendTo(nil))
			}
		}
	}
}

func TestFetchLimits(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 3, nil)
	one := plain(t, strings.Repeat("x", 1000))
	for partition := range int32(3) {
		tp.write(partition, slices.Repeat([][]byte{one}, 6)...)
	}
	size := int32(len(one))
	for name, test := range map[string]struct {
		offsets                []int64
		maxBytes, partitionMax int32
		want                   []int // batches from each partition
	}{
		"the first batch passes both limits":   {[]int64{0, 0, 0}, 1, 1, []int{1, 0, 0}},
		"even limits below zero":               {[]int64{0, 0, 0}, -1, -1, []int{1, 0, 0}},
		"first means first with records":       {[]int64{6, 0, 0}, 1, 1, []int{0, 1, 0}},
		"later ones keep to their own limit":   {[]int64{0, 0, 0}, 99 * size, size - 1, []int{1, 0, 0}},
		"batches are whole":                    {[]int64{0, 0, 0}, 99 * size, 3*size - 1, []int{2, 2, 2}},
		"a backlog does not shut others out":   {[]int64{0, 0, 0}, 6 * size, 99 * size, []int{2, 2, 2}},
		"a share smaller than a batch":         {[]int64{0, 0, 0}, 2 * size, 99 * size, []int{1, 1, 0}},
		"an unused share passes on":            {[]int64{5, 0, 0}, 9 * size, 99 * size, []int{1, 4, 4}},
		"a partition with nothing has no part": {[]int64{0, 6, 6}, 6 * size, 99 * size, []int{6, 0, 0}},
	} {
		req := tp.fetchRequest(test.offsets...)
		req.MaxBytes = test.maxBytes
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = test.partitionMax
		}
		var got []int
		for _, p := range tp.fetch(req) {
			wantCode(t, name, p.ErrorCode, nil)
			got = append(got, len(split(t, p.RecordBatches)))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v batches, want %v", name, got, test.want)
		}
	}
}

func TestFetchStopsReadingOnceABatchOverflowsIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 3, nil)
	for partition, value := range []string{"first", strings.Repeat("x", 2000), "would fit"} {
		tp.write(int32(partition), plain(t, value))
	}
	req := tp.fetchRequest(0, 0, 0)
	req.MaxBytes = 1000
	got := tp.fetch(req)
	wantValues(t, got[0], "first")
	wantValues(t, got[1])
	wantValues(t, got[2])
}

func TestFetchCapsWhatAClientAsksFor(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	tp.write(0, slices.Repeat([][]byte{plain(t, strings.Repeat("x", 1_000_000))}, 5)...)
	req := tp.fetchRequest(0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = 1 << 30
	if got := len(tp.fetch(req)[0].RecordBatches); got == 0 || got > 4<<20 {
		t.Fatalf("got %d bytes", got)
	}
}

func TestPartitionNamedTwiceIsAnsweredOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 2, nil)
	tp.write(0, plain(t, "a"), plain(t, "b"))
	req := tp.fetchRequest(0, 0)
	req.Topics = append(req.Topics, tp.fetchRequest(1).Topics...)
	got := wiretest.Ask[*kmsg.FetchResponse](tp.conn, req).Topics
	if len(got) != 1 || len(got[0].Partitions) != 2 {
		t.Fatalf("got %+v", got)
	}
	wantValues(t, got[0].Partitions[0], "b")
}

func TestLongPollWakesOnCommit(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, trio, 1, nil)
	var offset int64
	for range 20 {
		tp.atLeader("long poll", nil, func() int16 {
			consumer, req, value := tp.reconnected().conn, tp.fetchRequest(offset), fmt.Sprint(offset)
			req.MaxWaitMillis = forEver
			consumer.Send(req)
			tp.write(0, plain(t, value))
			offset++
			got := wiretest.Receive[*kmsg.FetchResponse](consumer, req).Topics[0].Partitions[0]
			if got.ErrorCode == 0 {
				wantValues(t, got, value)
			}
			return got.ErrorCode
		})
	}
}

func TestLongPollWaitsForMinBytesAcrossPartitions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 2, nil)
	one := plain(t, "a")
	consumer, req := tp.reconnected().conn, tp.fetchRequest(0, 0)
	req.MaxWaitMillis, req.MinBytes = forEver, int32(4*len(one))
	consumer.Send(req)
	tp.write(0, one, one)
	tp.write(1, one, one)
	for _, p := range wiretest.Receive[*kmsg.FetchResponse](consumer, req).Topics[0].Partitions {
		wantValues(t, p, "a", "a")
	}

	req.MaxWaitMillis, req.MinBytes = 20, 1<<20
	wantValues(t, tp.fetch(req)[1], "a", "a") // what there is, once the time is up
}

func TestLongPollDoesNotSitOnAnError(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	poll := func(offsets ...int64) *kmsg.FetchRequest {
		req := tp.fetchRequest(offsets...)
		req.MaxWaitMillis = forEver
		return req
	}
	wantCode(t, "past the end", tp.fetch(poll(1))[0].ErrorCode, kerr.OffsetOutOfRange)
	wantCode(t, "negative", tp.fetch(poll(-1))[0].ErrorCode, kerr.OffsetOutOfRange)
	wantCode(t, "unknown", tp.fetch(poll(0, 0))[1].ErrorCode, kerr.UnknownTopicOrPartition)
	follower := newFollower(t)
	req := follower.fetchRequest(0)
	req.MaxWaitMillis = forEver
	wantCode(t, "follower", follower.fetch(req)[0].ErrorCode, kerr.NotLeaderForPartition)

	req = poll(0)
	tp.conn.Send(req)
	deletion := &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: []string{tp.name}, TimeoutMillis: forEver}
	wantCode(t, "delete", wiretest.Ask[*kmsg.DeleteTopicsResponse](tp.reconnected().conn, deletion).Topics[0].ErrorCode, nil)
	if got := wiretest.Receive[*kmsg.FetchResponse](tp.conn, req).Topics[0].Partitions[0].ErrorCode; got != kerr.UnknownTopicOrPartition.Code {
		wantCode(t, "deleted meanwhile", got, kerr.NotLeaderForPartition)
	}
}

func TestZstdIsNotSentToOldClients(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	value := strings.Repeat("z", 100)
	tp.write(0, plain(t, "a"), build(t, batch.Zstd, anonymous, batch.Record{Time: 1 << 42, Value: []byte(value)}))
	fetch := func(version int16, offset int64) kmsg.FetchResponseTopicPartition {
		req := tp.fetchRequest(offset)
		req.Version = version
		return tp.fetch(req)[0]
	}
	wantValues(t, fetch(9, 0), "a")
	wantCode(t, "version 9", fetch(9, 1).ErrorCode, kerr.UnsupportedCompressionType)
	wantValues(t, fetch(10, 0), "a", value)
}
