package scenario

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/client"
)

// A Key is a part of the load that a file or a flag can set, and sweep.
type Key struct {
	Name, Help string
	set        func(s *load.Spec, text string) error
}

const maxSize = client.MaxBatchBytes - kafka.BatchOverhead

// Keys lists every key. A name in backquotes in the help stands for the value.
var Keys = []Key{
	key("pattern", "`NAME` of the traffic: "+strings.Join(load.Patterns(), ", ")+" (default end-to-end)",
		oneOf(load.Patterns()...), func(s *load.Spec, v string) { s.Pattern = v }),
	key("size", "`BYTES` per record, such as 100 or 64KiB (default 1KiB)",
		bytesIn(load.MinSize, maxSize), func(s *load.Spec, v int64) { s.Size = int(v) }),
	key("keys", "`NUMBER` of keys, from which each record draws one and so its partition (default: no keys)",
		numberIn(0, 1e9), func(s *load.Spec, v int64) { s.Keys = int(v) }),
	key("rate", "`RECORDS` a second (default: full speed)",
		numberIn(0, 1e9), func(s *load.Spec, v int64) { s.Rate = int(v) }),
	key("acks", "`LEVEL` that a send waits for: 0, 1 or all (default all)",
		oneOf("0", "1", "all", "-1"), func(s *load.Spec, v string) { s.Acks = strings.Replace(v, "-1", "all", 1) }),
	key("duration", "`TIME` to measure for (default 3s)",
		timeIn(time.Nanosecond, load.MaxDuration), func(s *load.Spec, v time.Duration) { s.Duration = v }),
	key("count", "`RECORDS` to measure, in place of a duration or within it",
		numberIn(1, 1e12), func(s *load.Spec, v int64) { s.Count = v }),
	key("warmup", "`TIME` to run before measuring (default 1s)",
		timeIn(0, load.MaxDuration), func(s *load.Spec, v time.Duration) { s.Warmup = v }),
	key("max-bytes", "`BYTES` of payload that end the warm-up, and the measured part, early (default: no limit)",
		bytesIn(0, 1<<50), func(s *load.Spec, v int64) { s.MaxBytes = v }),
	key("sync-cost", "`TIME` for which each sync of a broker is held, one at a time, as on a slow disk; Linux only (default 0s)",
		timeIn(0, time.Second), func(s *load.Spec, v time.Duration) { s.SyncCost = v }),
	key("flood-quota", "`BYTES` a second that are the quota of a second tenant, which floods at ten times that (default: no such tenant)",
		bytesIn(0, 1<<40), func(s *load.Spec, v int64) { s.FloodQuota = v }),
	key("partitions", "`NUMBER` of partitions (default 6)",
		numberIn(1, 100_000), func(s *load.Spec, v int64) { s.Partitions = int(v) }),
	key("replicas", "`NUMBER` of replicas (default: 3, or as many as there are brokers)",
		numberIn(0, 100), func(s *load.Spec, v int64) { s.Replicas = int(v) }),
	key("producers", "`NUMBER` of producers (default 1)",
		numberIn(1, 1000), func(s *load.Spec, v int64) { s.Producers = int(v) }),
	key("consumers", "`NUMBER` of consumers in each group (default 1)",
		numberIn(1, 1000), func(s *load.Spec, v int64) { s.Consumers = int(v) }),
	key("groups", "`NUMBER` of groups that each read everything (default 1, and 3 for fan-out)",
		numberIn(1, 2000), func(s *load.Spec, v int64) { s.Groups = int(v) }),
	key("batch", "most `BYTES` in a batch (default 1MB)",
		bytesIn(1, maxSize), func(s *load.Spec, v int64) { s.Batch = int(v) }),
	key("linger", "`TIME` to gather records between sends at a fixed rate (default 0s)",
		timeIn(0, time.Second), func(s *load.Spec, v time.Duration) { s.Linger = v }),
	key("window", "most `BYTES` that a producer has unanswered (default 16MiB)",
		bytesIn(1, 1<<30), func(s *load.Spec, v int64) { s.Window = int(v) }),
	key("compression", "`CODEC`: none, gzip, snappy, lz4 or zstd (default none)",
		oneOf("none", "gzip", "snappy", "lz4", "zstd"), func(s *load.Spec, v string) { s.Compression = v }),
	key("payload", "`KIND` of values: random, or text, which compresses (default random)",
		oneOf("random", "text"), func(s *load.Spec, v string) { s.Payload = v }),
	key("delay", "`TIME` by which the delay pattern delays (default 1s)",
		timeIn(time.Millisecond, time.Hour), func(s *load.Spec, v time.Duration) { s.Delay = v.Truncate(time.Millisecond) }),
	key("delay-by", "`WHAT` has the delay: record or topic (default record)",
		oneOf("record", "topic"), func(s *load.Spec, v string) { s.DelayBy = v }),
	key("mechanism", "`NAME` of ZeroMQ's security: null, plain or curve (default null)",
		oneOf(load.Null, load.Plain, load.Curve), func(s *load.Spec, v string) { s.Mechanism = v }),
	key("hwm", "`MESSAGES` in a ZeroMQ server's queue for a peer (default 1000, and 100000 for the gateway)",
		numberIn(1, 1e8), func(s *load.Spec, v int64) { s.HighWaterMark = int(v) }),
	key("client", "`NAME` of the client: lean, kgo, sdk, java, http or websocket; for NATS, fast or async (default: the first that fits)",
		func(text string) (string, error) { return strings.ToLower(text), nil }, func(s *load.Spec, v string) { s.Client = v }),
}

func key[T any](name, help string, parse func(string) (T, error), set func(*load.Spec, T)) Key {
	return Key{name, help, func(s *load.Spec, text string) error {
		v, err := parse(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("%s must be %w, not %q", name, err, text)
		}
		set(s, v)
		return nil
	}}
}

func findKey(name string) (Key, bool) {
	if i := slices.IndexFunc(Keys, func(k Key) bool { return k.Name == name }); i >= 0 {
		return Keys[i], true
	}
	return Key{}, false
}

func oneOf(names ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if text = strings.ToLower(text); slices.Contains(names, text) {
			return text, nil
		}
		return "", fmt.Errorf("one of %s", strings.Join(names, ", "))
	}
}

// Commas and leading zeros are refused: in a list, 20,000 would be two values.
var (
	wholeNumber = regexp.MustCompile(`^(0|[1-9][0-9_]*)$`)
	byteCount   = regexp.MustCompile(`^(0|[1-9][0-9]*)( ?[bB]?|(\.[0-9]+)? ?[kKmMgGtT]\w*)$`)
)

func numberIn(least, most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		n, err := strconv.ParseInt(text, 0, 64)
		if err != nil || !wholeNumber.MatchString(text) || n < least || n > most {
			return 0, fmt.Errorf("a whole number from %d to %d, without commas", least, most)
		}
		return n, nil
	}
}

func bytesIn(least, most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		n, err := humanize.ParseBytes(text)
		if err != nil || !byteCount.MatchString(text) || n > math.MaxInt64 || int64(n) < least || int64(n) > most {
			return 0, fmt.Errorf("from %d to %d bytes, such as 100 or 64KiB", least, most)
		}
		return int64(n), nil
	}
}

func timeIn(least, most time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf("a time from %v to %v, such as 500ms or 10s", least, most)
		}
		return d, nil
	}
}
