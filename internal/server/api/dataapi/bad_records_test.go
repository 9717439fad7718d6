package dataapi_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// wantBad sends one batch, and expects these of its records to be named, with causes.
func (tp *topic) wantBad(code error, want []int32, records ...batch.Record) {
	tp.t.Helper()
	answer := tp.produce(tp.produceRequest(0, build(tp.t, batch.Gzip, anonymous, records...)))
	wantCode(tp.t, "produce", answer.ErrorCode, code)
	var got []int32
	for _, named := range answer.ErrorRecords {
		if got = append(got, named.RelativeOffset); named.ErrorMessage == nil {
			tp.t.Errorf("record %d has no cause", named.RelativeOffset)
		}
	}
	if !slices.Equal(got, want) {
		tp.t.Fatalf("records %v are named, want %v", got, want)
	}
}

// record has the present time, a key unless that is empty, and headers as "name=value".
func record(key string, headers ...string) batch.Record {
	r := batch.Record{Time: time.Now().UnixMilli(), Value: []byte("v")}
	if key != "" {
		r.Key = []byte(key)
	}
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		r = r.WithHeader(name, []byte(value))
	}
	return r
}

func dated(by time.Duration, headers ...string) batch.Record {
	r := record("k", headers...)
	r.Time += by.Milliseconds()
	return r
}

func TestEachBadRecordIsNamed(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, map[string]string{"cleanup.policy": "compact", "message.timestamp.after.max.ms": "3600000"})
	tp.wantBad(kerr.InvalidRecord, []int32{1}, record("a"), record(""), record("c"))
	tp.wantBad(kerr.InvalidTimestamp, []int32{0, 2}, record(""), record("b"), dated(2*time.Hour))
	tp.staging().wantBad(kerr.InvalidRecord, []int32{1, 2, 4},
		record("a", "x-delay=1"), record("", "x-delay=1"), record("c"), record("d", "x-delay=1"), record("e", "x-delay=soon"))
	if end := tp.end().Offset; end != 0 {
		t.Errorf("%d records were stored", end)
	}
}

func TestAResponseNamesBadRecordsWithinALimit(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 3, map[string]string{"cleanup.policy": "compact"})
	keyless := build(t, batch.Zstd, anonymous, slices.Repeat([]batch.Record{record("")}, 6000)...)
	req := tp.produceRequest(0, keyless)
	for _, index := range []int32{1, 2} {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: keyless})
	}
	var named []int
	explained := 0
	for _, answer := range wiretest.Ask[*kmsg.ProduceResponse](tp.conn, req).Topics[0].Partitions {
		wantCode(t, "produce", answer.ErrorCode, kerr.InvalidRecord)
		named = append(named, len(answer.ErrorRecords))
		for _, r := range answer.ErrorRecords {
			if r.ErrorMessage != nil {
				explained++
			}
		}
	}
	if !slices.Equal(named, []int{6000, 4000, 0}) || explained != 100 {
		t.Errorf("%v records are named, and %d explained", named, explained)
	}
}

func TestTimestampLimits(t *testing.T) {
	t.Parallel()
	const before, after, difference = "message.timestamp.before.max.ms", "message.timestamp.after.max.ms", "message.timestamp.difference.max.ms"
	const hour, day = "3600000", 24 * time.Hour
	for _, c := range []struct {
		settings map[string]string
		bad      []int32
	}{
		{nil, nil},
		{map[string]string{before: hour}, []int32{0}},
		{map[string]string{after: hour}, []int32{2}},
		{map[string]string{difference: hour}, []int32{0, 2}},
		{map[string]string{difference: hour, before: "9000000000"}, []int32{2}},
		{map[string]string{before: "0", after: "0", "message.timestamp.type": "LogAppendTime"}, nil},
	} {
		var code error
		if c.bad != nil {
			code = kerr.InvalidTimestamp
		}
		newTopic(t, lone, 1, c.settings).wantBad(code, c.bad, dated(-10*day), dated(0), dated(10*day))
	}

	// A release replaces the timestamp, so neither it nor the staged one is refused.
	tp := newTopic(t, lone, 1, map[string]string{before: "0", after: "0"})
	tp.staging().wantBad(nil, nil, dated(-10*day, "x-delay=0"))
	wantValues(t, tp.fetch(waiting(tp.fetchRequest(0), time.Minute))[0], "v")
}

func TestADelaySentToTheTopicItselfIsRefused(t *testing.T) {
	t.Parallel()
	records := []batch.Record{
		record("a"), record("b", "X-Delay= 90000"), record("c", "x-deliver-at=4000000000000"), record("d", "x-cancel=7"),
		record("released", "x-delay=90000", "x-due-at=1"), record("foreign", "x-delay=PT5M", "x-delay=-5000"),
	}
	newTopic(t, lone, 1, nil).wantBad(kerr.InvalidRecord, []int32{1, 2, 3}, records...)
	newTopic(t, lone, 1, map[string]string{"delay.headers": "ignore"}).wantBad(nil, nil, records...)
}
