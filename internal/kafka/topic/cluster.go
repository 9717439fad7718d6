package topic

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// MaxPartitions limits a topic.
	MaxPartitions = 5_000

	// ReplicasSetting and CopyRateSetting name the cluster settings whose default depends on
	// the brokers.
	ReplicasSetting = "default.replication.factor"
	CopyRateSetting = "leader.replication.throttled.rate"

	autoCreateSetting   = "auto.create.topics.enable"
	initialDelaySetting = "group.initial.rebalance.delay.ms"
	partitionsSetting   = "num.partitions"
	offsetsSetting      = "offsets.retention.minutes"
	transactionSetting  = "transaction.max.timeout.ms"

	// minCopyRate keeps a slip of the unit from stopping every replica that has fallen behind.
	minCopyRate = 1_000_000
)

// ClusterSettings are the cluster's settings, apart from the defaults of topic settings.
type ClusterSettings struct {
	AutoCreate            bool
	Partitions            int
	Replicas              int           // 0 unless set
	CopyRate              int64         // bytes per second; 0 unless set
	OffsetsRetention      time.Duration // 0 for ever
	InitialRebalanceDelay time.Duration
	MaxTransactionTimeout time.Duration
}

// ClusterTable lists the cluster settings that are not the default of a topic setting.
// Callers must not change it.
var ClusterTable = []Setting{
	{Name: autoCreateSetting, Default: "true", Values: booleans,
		Doc: "Whether a client's request for a topic that does not exist may create it."},
	{Name: ReplicasSetting, Default: "3", Values: ints(1, math.MaxInt16),
		Doc: "The replicas of a new topic that asks for no number. It cannot be set above the number of brokers. Unless it is set, a smaller cluster keeps one on each broker."},
	{Name: initialDelaySetting, Default: "500", Values: ints(0, 60_000),
		Doc: "How long a classic group that was empty waits for a further member before its first generation."},
	{Name: CopyRateSetting, Default: "134217728", Values: longs(minCopyRate),
		Doc: "The copy rate: the bytes per second that each broker sends to replicas that catch up or move."},
	{Name: partitionsSetting, Default: "3", Values: ints(1, MaxPartitions),
		Doc: "The partitions of a new topic that asks for no number."},
	{Name: offsetsSetting, Default: strconv.Itoa(math.MaxInt32), Values: ints(1, math.MaxInt32),
		Doc: "How long a group keeps offsets that it no longer uses. The default stands for ever."},
	// Flink asks for an hour by default, and loses what times out while its job is down.
	{Name: transactionSetting, Default: "3600000", Values: ints(1, math.MaxInt32),
		Doc: "The longest transaction timeout that a producer may ask for."},
}

// brokerNames has the names that Kafka's brokers give the defaults of topic settings, where
// those differ from the topic setting's own.
var brokerNames = map[string]string{
	"cleanup.policy":                      "log.cleanup.policy",
	"delete.retention.ms":                 "log.cleaner.delete.retention.ms",
	"file.delete.delay.ms":                "log.segment.delete.delay.ms",
	"flush.messages":                      "log.flush.interval.messages",
	"flush.ms":                            "log.flush.interval.ms",
	"index.interval.bytes":                "log.index.interval.bytes",
	"local.retention.bytes":               "log.local.retention.bytes",
	"local.retention.ms":                  "log.local.retention.ms",
	"max.compaction.lag.ms":               "log.cleaner.max.compaction.lag.ms",
	"max.message.bytes":                   "message.max.bytes",
	"message.downconversion.enable":       "log.message.downconversion.enable",
	"message.format.version":              "log.message.format.version",
	"message.timestamp.after.max.ms":      "log.message.timestamp.after.max.ms",
	"message.timestamp.before.max.ms":     "log.message.timestamp.before.max.ms",
	"message.timestamp.difference.max.ms": "log.message.timestamp.difference.max.ms",
	"message.timestamp.type":              "log.message.timestamp.type",
	"min.cleanable.dirty.ratio":           "log.cleaner.min.cleanable.ratio",
	"min.compaction.lag.ms":               "log.cleaner.min.compaction.lag.ms",
	"preallocate":                         "log.preallocate",
	"remote.copy.lag.bytes":               "log.remote.copy.lag.bytes",
	"remote.copy.lag.ms":                  "log.remote.copy.lag.ms",
	"retention.bytes":                     "log.retention.bytes",
	"retention.ms":                        "log.retention.ms",
	"segment.bytes":                       "log.segment.bytes",
	"segment.index.bytes":                 "log.index.size.max.bytes",
	"segment.jitter.ms":                   "log.roll.jitter.ms",
	"segment.ms":                          "log.roll.ms",
}

// ClusterName returns the name of the cluster setting that holds the default of s, a topic setting.
func (s Setting) ClusterName() string { return cmp.Or(brokerNames[s.Name], s.Name) }

// AllClusterSettings is ClusterTable, followed by each of Table under its ClusterName. Callers
// must not change it.
var AllClusterSettings = func() []Setting {
	all := slices.Clone(ClusterTable)
	for _, s := range Table {
		s.Name = s.ClusterName()
		all = append(all, s)
	}
	return all
}()

// coarseNames has Kafka's other names for some settings, which count in larger units.
var coarseNames = map[string]struct {
	name string
	unit time.Duration
}{
	"log.retention.hours":   {"log.retention.ms", time.Hour},
	"log.retention.minutes": {"log.retention.ms", time.Minute},
	"log.roll.hours":        {"log.roll.ms", time.Hour},
	"log.roll.jitter.hours": {"log.roll.jitter.ms", time.Hour},
}

// inMillis turns an edit under one of coarseNames into an edit of the setting itself. So there
// is one value, and no unit can hide another.
func inMillis(edit Edit) (Edit, error) {
	fine, coarse := coarseNames[edit.Name]
	if !coarse {
		return edit, nil
	}
	if edit.Op != kmsg.IncrementalAlterConfigOpDelete {
		value, err := Setting{Name: edit.Name, Values: ints(-1, math.MaxInt32)}.check(edit.Value)
		if err != nil {
			return edit, err
		}
		edit.Value = strconv.FormatInt(max(-1, number(value)*fine.unit.Milliseconds()), 10)
	}
	edit.Name = fine.name
	return edit, nil
}

// EditedCluster is Edited for the cluster's settings. It does not check them against each other,
// which Defaults.Check does.
func (o Overrides) EditedCluster(edits []Edit) (_ Overrides, err error) {
	edits = slices.Clone(edits)
	for i, edit := range edits {
		if name, differs := brokerNames[edit.Name]; differs {
			return nil, kafkaerr.New(kerr.InvalidConfig, "%s is a topic setting: its default for the cluster is called %s", edit.Name, name)
		}
		if edits[i], err = inMillis(edit); err != nil {
			return nil, err
		}
	}
	edited, err := o.each("cluster", AllClusterSettings, edits)
	if edited[RemoteStorage] == "true" {
		return nil, kafkaerr.New(kerr.InvalidConfig, "%s has no default for the cluster: set it on each topic", RemoteStorage)
	}
	return edited, err
}

// ClusterSettings reads the cluster's settings.
func (o Overrides) ClusterSettings() ClusterSettings {
	value := func(name string) string {
		s, _ := find(ClusterTable, name)
		v, _ := o.Value(s)
		return v
	}
	settings := ClusterSettings{
		AutoCreate: value(autoCreateSetting) == "true", Partitions: int(number(value(partitionsSetting))),
		Replicas: int(number(o[ReplicasSetting])), CopyRate: number(o[CopyRateSetting]),
		InitialRebalanceDelay: millis(value(initialDelaySetting)), MaxTransactionTimeout: millis(value(transactionSetting)),
	}
	// Kafka has no value for "never", so its users write any number too large to matter.
	if minutes := number(value(offsetsSetting)); minutes <= math.MaxInt64/int64(time.Minute) {
		settings.OffsetsRetention = time.Duration(minutes) * time.Minute
	}
	return settings
}
