package dataapi_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestListOffsetsAtEveryVersion(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, map[string]string{"retention.ms": "-1"})
	tp.write(0,
		build(t, batch.None, anonymous, batch.Record{Time: 100}, batch.Record{Time: 300}, batch.Record{Time: 200}),
		build(t, batch.Gzip, anonymous, batch.Record{Time: 250}, batch.Record{Time: 900}, batch.Record{Time: 400}))
	for version := int16(1); version <= 11; version++ {
		for asked, want := range map[int64][2]int64{ // offset and timestamp
			-2: {0, -1}, -1: {6, -1}, 0: {0, 100}, 150: {1, 300}, 300: {1, 300}, 301: {4, 900}, 901: {-1, -1}, -3: {4, 900},
			-4: {0, -1}, -5: {-1, -1}, -6: {-1, -1}, -7: {},
		} {
			req := tp.listRequest(asked)
			req.Version, req.IsolationLevel = version, int8(version%2)
			got, what := tp.list(req), fmt.Sprintf("timestamp %d at version %d", asked, version)
			if version < map[int64]int16{-3: 7, -4: 8, -5: 9, -6: 11, -7: 12}[asked] {
				wantCode(t, what, got.ErrorCode, kerr.UnsupportedVersion)
				continue
			}
			wantCode(t, what, got.ErrorCode, nil)
			if [2]int64{got.Offset, got.Timestamp} != want || version >= 4 && (got.LeaderEpoch < 0) != (got.Offset < 0) {
				t.Errorf("%s gave %+v, want %v", what, got, want)
			}
		}
	}

	twice := tp.listRequest(0)
	twice.Topics = append(twice.Topics, twice.Topics...)
	wantCode(t, "named twice", tp.list(twice).ErrorCode, kerr.InvalidRequest)
	follower := newFollower(t)
	tiered := follower.listRequest(-5)
	tiered.Version = 11
	wantCode(t, "a follower's tiered offset", follower.list(tiered).ErrorCode, kerr.NotLeaderForPartition)
	got := follower.end()
	if wantCode(t, "follower", got.ErrorCode, kerr.NotLeaderForPartition); got.Offset != -1 {
		t.Fatalf("an error came with offset %d", got.Offset)
	}
}

func TestDeleteRecordsAtEveryVersion(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	tp.write(0, plain(t, "a"), plain(t, "b"), plain(t, "c"), plain(t, "d"))
	deleteBefore := func(tp *topic, version int16, offset int64) kmsg.DeleteRecordsResponseTopicPartition {
		partitions := []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}
		req := &kmsg.DeleteRecordsRequest{Version: version, TimeoutMillis: 40_000, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: tp.name, Partitions: partitions}}}
		return wiretest.Ask[*kmsg.DeleteRecordsResponse](tp.conn, req).Topics[0].Partitions[0]
	}
	for version := range int16(3) {
		start := int64(version) + 1
		if got := deleteBefore(tp, version, start); got.ErrorCode != 0 || got.LowWatermark != start || tp.list(tp.listRequest(-2)).Offset != start {
			t.Fatalf("version %d gave %+v", version, got)
		}
		wantCode(t, "deleted offset", tp.fetch(tp.fetchRequest(start - 1))[0].ErrorCode, kerr.OffsetOutOfRange)
	}
	wantValues(t, tp.fetch(tp.fetchRequest(3))[0], "d")
	wantCode(t, "past the end", deleteBefore(tp, 2, 5).ErrorCode, kerr.OffsetOutOfRange)
	wantCode(t, "follower", deleteBefore(newFollower(t), 2, 0).ErrorCode, kerr.NotLeaderForPartition)
	if back, all := deleteBefore(tp, 2, 1).LowWatermark, deleteBefore(tp, 2, -1).LowWatermark; back != 3 || all != 4 {
		t.Fatalf("the start went to %d and then %d, want 3 and 4", back, all)
	}
	if got := tp.produce(tp.produceRequest(0, plain(t, "e"))); got.BaseOffset != 4 || got.LogStartOffset != 4 {
		t.Fatalf("the next write gave %+v", got)
	}
}

func TestEpochsAcrossAChangeOfLeader(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	first := newTopic(t, cluster, 1, nil)
	first.write(0, plain(t, "a", "b"))
	old := first.end().LeaderEpoch
	if err := cluster.StopNode(first.replicas[0]); err != nil {
		t.Fatal(err)
	}
	var tp *topic
	survivors := []*topic{first.at(cluster, first.replicas[1]), first.at(cluster, first.replicas[2])}
	wait.For(t, "a new leader", func() bool {
		for _, tp = range survivors {
			if tp.end().ErrorCode == 0 {
				return true
			}
		}
		return false
	})
	tp.write(0, plain(t, "c"))
	current := tp.end().LeaderEpoch

	epochEnd := func(version int16, believed, asked int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
		partitions := []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: believed, LeaderEpoch: asked}}
		req := &kmsg.OffsetForLeaderEpochRequest{Version: version, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: tp.name, Partitions: partitions}}}
		return wiretest.Ask[*kmsg.OffsetForLeaderEpochResponse](tp.conn, req).Topics[0].Partitions[0]
	}
	for version := int16(2); version <= 4; version++ {
		for asked, want := range map[int32][2]int64{old: {int64(old), 2}, current: {int64(current), 3}, current + 1: {-1, -1}} {
			if got := epochEnd(version, current, asked); got.ErrorCode != 0 || [2]int64{int64(got.LeaderEpoch), got.EndOffset} != want {
				t.Errorf("epoch %d at version %d gave %+v, want %v", asked, version, got, want)
			}
		}
	}
	for believed, want := range map[int32]error{-1: nil, current: nil, old: kerr.FencedLeaderEpoch, current + 1: kerr.UnknownLeaderEpoch} {
		fetch, list := tp.fetchRequest(0), tp.listRequest(-1)
		fetch.Topics[0].Partitions[0].CurrentLeaderEpoch = believed
		list.Topics[0].Partitions[0].CurrentLeaderEpoch = believed
		wantCode(t, "fetch", tp.fetch(fetch)[0].ErrorCode, want)
		wantCode(t, "list", tp.list(list).ErrorCode, want)
		wantCode(t, "epoch end", epochEnd(4, believed, old).ErrorCode, want)
	}
	if stored := split(t, tp.fetch(tp.fetchRequest(0))[0].RecordBatches); stored[0].LeaderEpoch() != old || stored[1].LeaderEpoch() != current {
		t.Fatalf("the batches have epochs %d and %d, want %d and %d", stored[0].LeaderEpoch(), stored[1].LeaderEpoch(), old, current)
	}

	// Without a quorum a write is refused, or its fate unknown; never acknowledged.
	for _, other := range first.replicas[1:] {
		if cluster.Addrs()[other-1] != tp.addr {
			if err := cluster.StopNode(other); err != nil {
				t.Fatal(err)
			}
		}
	}
	req := tp.produceRequest(0, plain(t, "d"))
	req.TimeoutMillis = 50
	if got := tp.produce(req); got.BaseOffset != -1 || got.ErrorCode != kerr.RequestTimedOut.Code && got.ErrorCode != kerr.NotLeaderForPartition.Code {
		t.Fatalf("a write without a quorum gave %+v", got)
	}
}
