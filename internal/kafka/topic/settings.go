package topic

import (
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// Settings are a topic's settings, as they bear on one partition.
type Settings struct {
	MinInSync     int           // replicas that must hold a batch written with AckAll, if more than a majority
	WriteCaching  bool          // acknowledge before the sync
	MaxBatchBytes int           // 0 means 1 MiB; at most 64 MiB
	SegmentBytes  int64         // 0 means 256 MiB
	SegmentAge    time.Duration // 0 means 7 days
	LogAppendTime bool          // replace producers' timestamps with the leader's clock
	Delay         time.Duration // how long after its append a record becomes readable
	Admission     Admission     // what each record from a producer must satisfy

	Recompress           bool // store every new batch with the codec of Compression
	Compression          batch.Compression
	MaxDecompressedBytes int // of one record in a producer's compressed batch; 0 for no limit

	Delete, Compact bool          // the cleanup policy
	Retention       time.Duration // negative for no limit
	RetentionBytes  int64         // negative for no limit
	// These say that RetentionBytes and the cleanup policy are the cluster's defaults. Nobody chose
	// them for this topic, so they spare the records that queues need.
	DefaultSize, DefaultPolicy bool

	Tiering Tiering

	// Restoring says that a restore is filling the partition, which serves no client meanwhile.
	Restoring bool
	// RestoredAt is when a restore ended, in Unix milliseconds, or 0. No record's age counts from
	// earlier, since a restore may take longer than Retention.
	RestoredAt int64

	DeleteRetention   time.Duration // how long a tombstone stays after it was first compacted
	MinCompactionLag  time.Duration // how long after its append a record is safe from compaction
	MaxCompactionLag  time.Duration // when it is compacted whatever the ratio; 0 for never
	MinCleanableRatio float64       // the share of the log that must be new for a compaction to start
}

// Admission is what a topic asks of each record from a producer. The zero value asks
// nothing. A staging partition has checks of its own instead.
type Admission struct {
	// With LimitTimes, a timestamp may be at most this many milliseconds before
	// and after the cluster's clock, unless Settings.LogAppendTime replaces it.
	LimitTimes          bool
	MaxBefore, MaxAfter int64
	// RefuseDelays refuses a record that was meant for the staging topic. It takes effect
	// at feature level 2, so that a topic can be exempted during the upgrade.
	RefuseDelays bool
	// Jobs says that queues act on job headers, from feature level 2, and RefuseBadJobs that a record
	// with a malformed one is refused. A staging partition obeys these too.
	Jobs, RefuseBadJobs bool
}

const (
	defaultBatchBytes = 1 << 20
	// MaxBatchBytes is the most that a topic can allow.
	MaxBatchBytes = 64 << 20
)

// BatchLimit returns the limit that MaxBatchBytes stands for.
func (s Settings) BatchLimit() int {
	if s.MaxBatchBytes <= 0 {
		return defaultBatchBytes
	}
	return min(s.MaxBatchBytes, MaxBatchBytes)
}
