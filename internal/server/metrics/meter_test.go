package metrics

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

func TestDurationsFallIntoTheirBuckets(t *testing.T) {
	var timer timer
	timer.add(1, -time.Second)
	timer.add(2, clustermsg.BucketBounds[0])
	timer.add(4, clustermsg.BucketBounds[0]+1)
	timer.add(8, 10*365*24*time.Hour)
	want := make([]uint64, len(clustermsg.BucketBounds)+1)
	want[0], want[1], want[len(clustermsg.BucketBounds)] = 3, 4, 8
	if h := timer.read(); !slices.Equal(h.Counts, want) || h.Seconds != 8*10*365*24*3600+0.0006 {
		t.Errorf("got %+v, want %v", h, want)
	}
}

func TestTheFirstErrorOfAnAnswerCounts(t *testing.T) {
	for want, answers := range map[int16][]any{
		0:  {nil, &kmsg.ProduceResponse{}, &kmsg.MetadataResponse{Topics: make([]kmsg.MetadataResponseTopic, 2)}, &kmsg.ApiVersionsResponse{Version: 3}},
		-1: {errors.New("the connection is closed")},
		6: {
			fmt.Errorf("wrapped: %w", kerr.NotLeaderForPartition),
			&kmsg.HeartbeatResponse{ErrorCode: 6},
			&kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{}, {Partitions: []kmsg.ProduceResponseTopicPartition{{}, {ErrorCode: 6}, {ErrorCode: 7}}}}},
			&kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{{}, {Partitions: []kmsg.MetadataResponseTopicPartition{{ErrorCode: 6}}}, {ErrorCode: 3}}},
			&kmsg.ShareFetchResponse{Topics: []kmsg.ShareFetchResponseTopic{{Partitions: []kmsg.ShareFetchResponseTopicPartition{{AcknowledgeErrorCode: 6}}}}},
		},
	} {
		for _, answer := range answers {
			if got := errorCode(answer); got != want {
				t.Errorf("%+v: code %d, want %d", answer, got, want)
			}
		}
	}
}

func TestTopicsAreBoundedAndTotalsKeepAll(t *testing.T) {
	var deleted sync.Map
	m := NewMeter(func(topic string) bool { _, gone := deleted.Load(topic); return !gone })
	const writers, count = 4, maxTopics + 50
	var writing sync.WaitGroup
	for range writers {
		writing.Go(func() {
			for i := range count {
				m.Written(fmt.Sprint(i), 1, 10)
			}
		})
	}
	writing.Wait()
	topics, _ := m.traffic.read()
	if len(topics) != maxTopics+1 || topics[otherTopics] != (totals{recordsIn: writers * 50, bytesIn: writers * 500}) {
		t.Errorf("%d topics, and the others have %v", len(topics), topics[otherTopics])
	}

	deleted.Store("7", true)
	m.traffic.read()
	m.Read("new", 2, 20)
	topics, all := m.traffic.read()
	if _, kept := topics["7"]; kept || topics["new"] != (totals{recordsOut: 2, bytesOut: 20}) {
		t.Errorf("the deleted topic has %v, and its successor %v", topics["7"], topics["new"])
	}
	if want := (totals{writers * count, writers * count * 10, 2, 20}); all != want {
		t.Errorf("the totals are %v, want %v", all, want)
	}
}

func TestTheLargestKnownBacklogsAreReported(t *testing.T) {
	all := backlogs{{"leaderless", "t"}: {records: 1 << 40, unknown: true}}
	for i := range maxBacklogs + 10 {
		all[subscription{fmt.Sprint(i), "t"}] = backlog{records: int64(i)}
	}
	var shown []int64
	omitted := all.report(func(b backlog, _ ...string) { shown = append(shown, b.records) })
	if omitted != 11 || len(shown) != maxBacklogs || slices.Min(shown) != 10 || slices.Max(shown) != maxBacklogs+9 {
		t.Errorf("%d omitted, and %d shown from %d to %d", omitted, len(shown), slices.Min(shown), slices.Max(shown))
	}
}

func TestTheLargestPartitionLagsAreKeptInBoundedMemory(t *testing.T) {
	const all = 7*maxPartitionLags + 3
	var lags partitionLags
	for i := range all {
		if lags.add(partitionLag{partition: i, records: int64(i * 11 % all)}); len(lags.kept) >= 2*maxPartitionLags {
			t.Fatalf("%d are kept", len(lags.kept))
		}
	}
	lags.trim()
	if least := lags.kept[len(lags.kept)-1].records; len(lags.kept) != maxPartitionLags || lags.omitted != all-maxPartitionLags || least != all-maxPartitionLags {
		t.Errorf("%d omitted, and %d kept down to %d", lags.omitted, len(lags.kept), least)
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	m := NewMeter(func(string) bool { return true })
	req, resp := &kmsg.ProduceRequest{Acks: -1}, &kmsg.ProduceResponse{Topics: make([]kmsg.ProduceResponseTopic, 1)}
	heartbeat, pulse := new(kmsg.HeartbeatRequest), new(kmsg.HeartbeatResponse)
	allocations := testing.AllocsPerRun(100, func() {
		m.Written("orders", 1, 100)
		m.Read("orders", 1, 100)
		m.Answered(req, resp, time.Millisecond)
		m.Answered(heartbeat, pulse, time.Millisecond)
		m.Released(1, time.Millisecond)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestTheManualListsEachMetric(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/operating/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	known := map[string]bool{}
	for _, f := range families {
		known[f.name] = true
		if row := fmt.Sprintf("\n| `raftwood_%s` | %s | %s |", f.name, f.kind, strings.Join(f.labels, ", ")); !strings.Contains(string(manual), strings.Replace(row, "|  |", "| |", 1)) {
			t.Errorf("the manual lacks the row%s", row)
		}
	}
	for _, named := range regexp.MustCompile(`raftwood_([a-z_]+?)(?:_bucket|_count|_sum)?\b`).FindAllStringSubmatch(string(manual), -1) {
		if !known[named[1]] {
			t.Errorf("the manual names %s, which is no metric", named[0])
		}
	}
}
