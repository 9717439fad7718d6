package topic

import (
	"errors"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func TestNames(t *testing.T) {
	for _, name := range []string{"a", "Orders_v2.eu-west", "_one", "__mine", "__delay.__mine", "__delayed", "...", strings.Repeat("x", MaxNameBytes)} {
		if err := CheckNewName(name); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
	for _, name := range []string{"", ".", "..", "../x", "a/b", `a\b`, "a b", "a\x00", "é", "\xff",
		"__consumer_offsets", "__raftwood_later", "__delay.", "__delay.__delay.a", "__delay.__transaction_state", strings.Repeat("x", MaxNameBytes+1)} {
		if err := CheckNewName(name); !errors.Is(err, kerr.InvalidTopicException) {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if err := CheckName("__consumer_offsets"); err != nil {
		t.Errorf("an internal topic's name: %v", err)
	}
}

func TestDefaults(t *testing.T) {
	for _, s := range Table {
		if got, err := s.check(s.Default); err != nil || got != s.Default {
			t.Errorf("the default of %s reads as %q, %v", s.Name, got, err)
		}
	}
	const week = 7 * 24 * time.Hour
	want := Settings{
		MinInSync: 1, MaxBatchBytes: 1<<20 + 12, SegmentBytes: 256 << 20, SegmentAge: week, MaxDecompressedBytes: math.MaxInt32 - 8,
		Delete: true, Retention: week, RetentionBytes: -1, DeleteRetention: 24 * time.Hour,
		MaxCompactionLag: time.Duration(math.MaxInt64).Truncate(time.Millisecond), MinCleanableRatio: 0.5,
		Admission: Admission{MaxBefore: math.MaxInt64, MaxAfter: math.MaxInt64, RefuseDelays: true, Jobs: true},
	}
	if got := (Overrides{}).Settings(); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEverySettingReachesThePartition(t *testing.T) {
	var edits []Edit
	for name, value := range map[string]string{
		"cleanup.policy": " Compact ", "delete.retention.ms": "1", "max.compaction.lag.ms": "3", "min.compaction.lag.ms": "+2",
		"max.message.bytes": "67108864", "message.timestamp.type": "logappendtime", "min.cleanable.dirty.ratio": ".25",
		"min.insync.replicas": "3", "retention.bytes": "4", "retention.ms": "-1", "segment.bytes": "2048\r\n",
		"segment.ms": "5", "write.caching": "TRUE", "delay.headers": "Ignore", "max.decompressed.message.bytes": "9",
		"message.timestamp.before.max.ms": "6", "message.timestamp.after.max.ms": "7", "message.timestamp.difference.max.ms": "8",
	} {
		edits = append(edits, Edit{Name: name, Value: value})
	}
	overrides, err := Overrides{}.Edited(edits)
	if err != nil {
		t.Fatal(err)
	}
	const ms = time.Millisecond
	want := Settings{
		MinInSync: 3, WriteCaching: true, MaxBatchBytes: 64 << 20, SegmentBytes: 2048, SegmentAge: 5 * ms, LogAppendTime: true,
		Compact: true, Retention: -ms, RetentionBytes: 4, DeleteRetention: ms, MinCompactionLag: 2 * ms, MaxCompactionLag: 3 * ms,
		MinCleanableRatio: 0.25, MaxDecompressedBytes: 9, Admission: Admission{LimitTimes: true, MaxBefore: 6, MaxAfter: 7, Jobs: true},
	}
	if got := overrides.Settings(); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestRetentionForEverDoesNotOverflow(t *testing.T) {
	if got := (Overrides{"retention.ms": forever}).Settings().Retention; got < 200*365*24*time.Hour {
		t.Errorf("retention is %v", got)
	}
}

func TestEdits(t *testing.T) {
	const (
		remove   = kmsg.IncrementalAlterConfigOpDelete
		add      = kmsg.IncrementalAlterConfigOpAppend
		subtract = kmsg.IncrementalAlterConfigOpSubtract
	)
	for _, test := range []struct {
		before Overrides
		edit   Edit
		want   Overrides
	}{
		{nil, Edit{"cleanup.policy", add, "compact"}, Overrides{"cleanup.policy": "delete,compact"}},
		{Overrides{"cleanup.policy": "compact"}, Edit{"cleanup.policy", add, "compact, delete"}, Overrides{"cleanup.policy": "compact,delete"}},
		{Overrides{"cleanup.policy": "compact,delete"}, Edit{"cleanup.policy", subtract, "DELETE"}, Overrides{"cleanup.policy": "compact"}},
		{Overrides{"retention.ms": "1", "segment.ms": "2"}, Edit{"retention.ms", remove, ""}, Overrides{"segment.ms": "2"}},
	} {
		untouched := maps.Clone(test.before)
		got, err := test.before.Edited([]Edit{test.edit})
		if err != nil || !maps.Equal(got, test.want) {
			t.Errorf("%v after %v: got %v, %v", untouched, test.edit, got, err)
		}
		if !maps.Equal(test.before, untouched) {
			t.Errorf("%v changed the original", test.edit)
		}
	}
}

func TestBadEditsNameTheirCause(t *testing.T) {
	for _, test := range []struct {
		edits   []Edit
		code    error
		mention string
	}{
		{[]Edit{{Name: "retention.hours", Value: "1"}}, kerr.InvalidConfig, "retention.hours"},
		{[]Edit{{Name: "retention.ms", Value: "1h"}}, kerr.InvalidConfig, `"1h"`},
		{[]Edit{{Name: "retention.ms", Value: "-2"}}, kerr.InvalidConfig, "-1 or more"},
		{[]Edit{{Name: "retention.ms", Value: "9223372036854775808"}}, kerr.InvalidConfig, "retention.ms"},
		{[]Edit{{Name: "retention.ms", Value: strings.Repeat("0", MaxValueBytes+1)}}, kerr.InvalidConfig, "limit"},
		{[]Edit{{Name: "max.message.bytes", Value: "67108865"}}, kerr.InvalidConfig, "67108864"},
		{[]Edit{{Name: "min.cleanable.dirty.ratio", Value: "NaN"}}, kerr.InvalidConfig, "0 to 1"},
		{[]Edit{{Name: "cleanup.policy", Value: "compact,shred"}}, kerr.InvalidConfig, "shred"},
		{[]Edit{{Name: "message.format.version", Value: "3\x1b[0m"}}, kerr.InvalidConfig, `\x1b`},
		{[]Edit{{"retention.ms", kmsg.IncrementalAlterConfigOpAppend, "1"}}, kerr.InvalidConfig, "not a list"},
		{[]Edit{{"retention.ms", 9, "1"}}, kerr.InvalidRequest, "operation"},
		{[]Edit{{Name: "segment.ms", Value: "1"}, {Name: "segment.ms", Value: "2"}}, kerr.InvalidRequest, "twice"},
		{[]Edit{{Name: "min.compaction.lag.ms", Value: "2"}, {Name: "max.compaction.lag.ms", Value: "1"}}, kerr.InvalidConfig, "above"},
	} {
		if _, err := (Overrides{}).Edited(test.edits); !errors.Is(err, test.code) || !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%.80v: got %v", test.edits, err)
		}
	}
}

func TestOnlyTheLevelOfTheTopicsCodecCounts(t *testing.T) {
	for name, want := range map[string]batch.Compression{
		"producer": {}, "uncompressed": {}, "snappy": {Codec: batch.Snappy},
		"gzip": {Codec: batch.Gzip, Level: 1}, "lz4": {Codec: batch.LZ4, Level: 2}, "zstd": {Codec: batch.Zstd, Level: -3},
	} {
		got := Overrides{"compression.type": name, "compression.gzip.level": "1", "compression.lz4.level": "2", "compression.zstd.level": "-3"}.Settings()
		if got.Compression != want || got.Recompress != (name != "producer") {
			t.Errorf("%s gives %v, and recompression is %v", name, got.Compression, got.Recompress)
		}
	}
}

func TestABoundOnFlushingTurnsCachingOff(t *testing.T) {
	for _, name := range []string{"flush.messages", "flush.ms"} {
		for bound, want := range map[string]bool{"1": false, "1000": false, forever: true} {
			if got := (Overrides{"write.caching": "true", name: bound}).Settings().WriteCaching; got != want {
				t.Errorf("with %s=%s, caching is %v", name, bound, got)
			}
		}
	}
}
