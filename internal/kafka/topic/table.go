package topic

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// Setting describes one topic setting.
type Setting struct {
	Name    string
	Default string
	Values  Values
	Doc     string

	// set stores a canonical value. It is nil for a setting without effect.
	set func(s *Settings, value string)
}

// HasEffect is false for the settings that are accepted and stored only so
// that tools written for Kafka work. Their Doc says why ignoring them harms nobody, or why
// only the default is accepted.
func (s Setting) HasEffect() bool { return s.set != nil }

const (
	week    = "604800000"
	forever = "9223372036854775807"

	flushDoc = "Any other value than the default turns write.caching off, so every write is synced."

	ignoredFormat  = "As in Kafka 4, only record format 2 is stored and served, and a client that needs another gets an error."
	ignoredIndex   = "Indexes size themselves, and find the same records whatever their size."
	ignoredLag     = "Uploads are never put off. A record that is uploaded early is still read from the disks until local retention removes it."
	ignoredCopying = "The copy rate holds for every replica, listed or not. A change of nothing but throttles is refused, so that kafka-reassign-partitions --throttle fails."
)

// Table lists every topic setting, in the order in which they are applied. Callers must not change it.
var Table = []Setting{
	{"cleanup.policy", "delete", listOf("compact", "delete"),
		"With delete, retention removes old records. With compact, the last record of each key is kept.",
		func(s *Settings, v string) {
			s.Delete = slices.Contains(splitList(v), "delete")
			s.Compact = slices.Contains(splitList(v), "compact")
		}},
	{"compression.type", "producer", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
		"The codec in which new batches are stored. The leader recompresses those that come in another, from feature level 2. With producer, each is stored as it was sent.",
		func(s *Settings, v string) { s.Compression.Codec, s.Recompress = codecs[v] }},
	{"compression.gzip.level", "-1", ints(-1, 9), "The level at which the broker compresses with gzip. -1 and 0 stand for 6.", levelOf(batch.Gzip)},
	{"compression.lz4.level", "9", ints(1, 17),
		"The level for lz4. As in Kafka, 9 is the fast compressor. 1 to 8 search harder, and 10 to 17 harder still.", levelOf(batch.LZ4)},
	{"compression.zstd.level", "3", ints(-131072, 22),
		"The level for zstd, of which there are four: up to 2, 3 to 5, 6 to 9, and from 10. 0 stands for 3.", levelOf(batch.Zstd)},
	{"delay.headers", "refuse", oneOf("refuse", "ignore"),
		"What becomes of a record that has a delay's header but is sent to the topic itself: it is refused, or delivered at once. Nothing is refused below feature level 2.",
		func(s *Settings, v string) { s.Admission.RefuseDelays = v == "refuse" }},
	{"delay.ms", "0", integers(kmsg.ConfigTypeLong, 0, delaymsg.MaxDelay.Milliseconds()),
		"How long after its append consumers first see a record. Retention counts from then.",
		func(s *Settings, v string) { s.Delay = millis(v) }},
	{"delete.retention.ms", "86400000", longs(0),
		"How long compaction keeps a tombstone.",
		func(s *Settings, v string) { s.DeleteRetention = millis(v) }},
	{queuemsg.JobHeaders, "use", oneOf("use", "ignore"),
		"Whether queues act on the headers x-job-id, x-expires-at and x-ttl-ms, from feature level 2. With ignore, they are headers like any other.",
		func(s *Settings, v string) { s.Admission.Jobs = v == "use" }},
	{"local.retention.bytes", "-2", longs(likeTotal),
		"The size of a tiered partition on each disk above which its oldest uploaded segments go. -2 stands for retention.bytes, and -1 for no limit.",
		func(s *Settings, v string) { s.Tiering.LocalRetentionBytes = number(v) }},
	{"local.retention.ms", "-2", longs(likeTotal),
		"How long an uploaded record of a tiered topic also stays on the disks. -2 stands for retention.ms, and -1 for ever.",
		func(s *Settings, v string) { s.Tiering.LocalRetention = millis(v) }},
	{"max.compaction.lag.ms", forever, longs(1),
		"How long a record may wait for compaction, whatever the dirty ratio.",
		func(s *Settings, v string) { s.MaxCompactionLag = millis(v) }},
	{"max.decompressed.message.bytes", "2147483639", fromLevel2(ints(1, math.MaxInt32-8)),
		"The largest record in a batch that its producer compressed, once decompressed. Stored records are never checked again.",
		func(s *Settings, v string) { s.MaxDecompressedBytes = int(number(v)) }},
	{"max.message.bytes", "1048588", ints(0, MaxBatchBytes),
		"The largest record batch, both as the producer sent it and as it is stored.",
		func(s *Settings, v string) { s.MaxBatchBytes = max(int(number(v)), 1) }},
	{"message.timestamp.after.max.ms", forever, longs(0),
		"How far a record's timestamp may be ahead of the broker's clock.",
		func(s *Settings, v string) { s.Admission.MaxAfter = number(v) }},
	{"message.timestamp.before.max.ms", forever, longs(0),
		"How far a record's timestamp may be behind the broker's clock.",
		func(s *Settings, v string) { s.Admission.MaxBefore = number(v) }},
	{"message.timestamp.difference.max.ms", forever, longs(0),
		"The limit for whichever of the two above is at its default.",
		func(s *Settings, v string) { limitTimes(&s.Admission, number(v)) }},
	{"message.timestamp.type", "CreateTime", oneOf("CreateTime", "LogAppendTime"),
		"Whether records carry the producer's time or the leader's.",
		func(s *Settings, v string) { s.LogAppendTime = v == "LogAppendTime" }},
	{"min.cleanable.dirty.ratio", "0.5", ratios,
		"The share of a log that must be uncompacted before compaction starts.",
		func(s *Settings, v string) { s.MinCleanableRatio, _ = strconv.ParseFloat(v, 64) }},
	{"min.compaction.lag.ms", "0", longs(0),
		"How long a record is safe from compaction.",
		func(s *Settings, v string) { s.MinCompactionLag = millis(v) }},
	{"min.insync.replicas", "1", ints(1, math.MaxInt32),
		"How many replicas must hold a record before acks=all is answered. A majority always must, so only a higher value changes anything. It is capped at the number of replicas.",
		func(s *Settings, v string) { s.MinInSync = int(number(v)) }},
	{copyDisable, "false", booleans,
		"Stop a tiered topic's uploads. What is in the object store stays readable, and local retention no longer applies.",
		func(s *Settings, v string) { s.Tiering.CopyDisabled = v == "true" }},
	{deleteOnDisable, "false", booleans,
		"Allow remote.storage.enable to be turned off, which deletes the records that only the object store has.",
		func(*Settings, string) {}}, // only CheckUntiered reads it
	{RemoteStorage, "false", booleans,
		"Upload records to the object store, so that the disks need keep only the local retention. It needs a store and feature level 2, is not for compacted topics, and has no default for the cluster.",
		func(s *Settings, v string) { s.Tiering.Enabled = v == "true" }},
	{"retention.bytes", "-1", anyLong,
		"The size of a partition above which its oldest segments go. Below 0 there is no limit.",
		func(s *Settings, v string) { s.RetentionBytes = number(v) }},
	{"retention.ms", week, longs(-1),
		"How long a record is kept, from the later of its timestamp and its append. -1 is for ever.",
		func(s *Settings, v string) { s.Retention = millis(v) }},
	{"segment.bytes", "268435456", ints(1024, math.MaxInt32),
		"The size at which a segment is sealed. Retention and compaction work on whole segments.",
		func(s *Settings, v string) { s.SegmentBytes = number(v) }},
	{"segment.ms", week, longs(1),
		"The age at which a segment is sealed.",
		func(s *Settings, v string) { s.SegmentAge = millis(v) }},
	{"write.caching", "false", booleans,
		"Acknowledge records before the sync, as Kafka does by default. A power cut on most of a partition's replicas can then lose the last ones.",
		func(s *Settings, v string) { s.WriteCaching = v == "true" }},
	{"flush.messages", forever, longs(1), flushDoc, boundUnsynced},
	{"flush.ms", forever, longs(0), flushDoc, boundUnsynced},

	{"errors.deadletterqueue.group.enable", "false", booleans,
		"It admits the dead letters of Kafka's group setting errors.deadletterqueue.topic.name, which is refused. Those of queue.dead.letter.topic need rights instead.", nil},
	{"file.delete.delay.ms", "60000", longs(0), "A file is deleted at once, and its readers finish undisturbed.", nil},
	{"follower.replication.throttled.replicas", "", replicaLists, ignoredCopying, nil},
	{"index.interval.bytes", "4096", ints(0, math.MaxInt32), ignoredIndex, nil},
	{"leader.replication.throttled.replicas", "", replicaLists, ignoredCopying, nil},
	{"message.downconversion.enable", "true", booleans, ignoredFormat, nil},
	{"message.format.version", "3.0-IV1", versions, ignoredFormat, nil},
	{"preallocate", "false", booleans, "The log decides how far to allocate ahead, which changes only its speed.", nil},
	{"remote.copy.lag.bytes", "-1", longs(-1), ignoredLag, nil},
	{"remote.copy.lag.ms", "0", longs(-1), ignoredLag, nil},
	{"segment.index.bytes", "10485760", ints(4, math.MaxInt32), ignoredIndex, nil},
	{"segment.jitter.ms", "0", longs(0), "Segments are sealed without jitter, and so still by segment.ms.", nil},
	{"unclean.leader.election.enable", "false", only("false", booleans),
		"A replica that lacks committed records is never elected, so a partition without a majority waits for one, or for raftwood cluster recover.", nil},
}

var codecs = map[string]batch.Codec{"uncompressed": batch.None, "gzip": batch.Gzip, "snappy": batch.Snappy, "lz4": batch.LZ4, "zstd": batch.Zstd}

// levelOf sets a level that counts only if compression.type names its codec.
func levelOf(codec batch.Codec) func(*Settings, string) {
	return func(s *Settings, level string) {
		if s.Compression.Codec == codec {
			s.Compression.Level = int(number(level))
		}
	}
}

// limitTimes lets difference stand in for the limits that are not set, as Kafka 3 does.
func limitTimes(a *Admission, difference int64) {
	for _, limit := range []*int64{&a.MaxBefore, &a.MaxAfter} {
		if *limit == math.MaxInt64 {
			*limit = difference
		}
	}
	a.LimitTimes = min(a.MaxBefore, a.MaxAfter) < math.MaxInt64
}

// boundUnsynced meets any bound on unsynced records by leaving none.
func boundUnsynced(s *Settings, bound string) {
	s.WriteCaching = s.WriteCaching && bound == forever
}

// number reads a value that has passed its setting's check.
func number(value string) int64 {
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

// millis stops at the longest Duration, 292 years, since clients write "for
// ever" as the greatest int64.
func millis(value string) time.Duration {
	return time.Duration(min(number(value), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}
