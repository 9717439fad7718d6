package adminapi

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicDefaults gives, for a topic setting, the broker setting in which Kafka
// keeps its default.
var topicDefaults = map[string]string{
	"cleanup.policy":                  "log.cleanup.policy",
	"compression.type":                "compression.type",
	"delete.retention.ms":             "log.cleaner.delete.retention.ms",
	"max.compaction.lag.ms":           "log.cleaner.max.compaction.lag.ms",
	"max.message.bytes":               "message.max.bytes",
	"message.timestamp.after.max.ms":  "log.message.timestamp.after.max.ms",
	"message.timestamp.before.max.ms": "log.message.timestamp.before.max.ms",
	"message.timestamp.type":          "log.message.timestamp.type",
	"min.cleanable.dirty.ratio":       "log.cleaner.min.cleanable.ratio",
	"min.compaction.lag.ms":           "log.cleaner.min.compaction.lag.ms",
	"min.insync.replicas":             "min.insync.replicas",
	"retention.bytes":                 "log.retention.bytes",
	"retention.ms":                    "log.retention.ms",
	"segment.bytes":                   "log.segment.bytes",
	"segment.ms":                      "log.roll.ms",
	"unclean.leader.election.enable":  "unclean.leader.election.enable",
}

// brokerSettings reports a broker's behaviour under the names that Kafka has
// for it. The empty name asks for what was set cluster-wide, which is nothing.
func brokerSettings(img *controller.Image, name, protocol string) ([]config, error) {
	if name == "" {
		return nil, nil
	}
	brokers := img.Brokers()
	at := slices.IndexFunc(brokers, func(b controller.Broker) bool { return strconv.Itoa(int(b.ID)) == name })
	if at < 0 {
		return nil, kafkaerr.New(kerr.InvalidRequest, "broker %.100q is not in the cluster", name)
	}
	configs := slices.Concat(identitySettings(brokers[at], protocol), creationSettings(len(img.Staying())), coordinatorSettings(img))
	slices.SortFunc(configs, func(a, b config) int { return cmp.Compare(a.Name, b.Name) })
	return configs, nil
}

func identitySettings(b controller.Broker, protocol string) []config {
	configs := []config{
		fixed("broker.id", kmsg.ConfigTypeInt, b.ID),
		fixed("node.id", kmsg.ConfigTypeInt, b.ID),
	}
	if b.Host != "" {
		configs = append(configs, fixed("advertised.listeners", kmsg.ConfigTypeList, protocol+"://"+b.Addr()))
	}
	if b.Rack != "" {
		configs = append(configs, fixed("broker.rack", kmsg.ConfigTypeString, b.Rack))
	}
	for i := range configs {
		configs[i].IsDefault, configs[i].Source = false, kmsg.ConfigSourceStaticBrokerConfig
	}
	return configs
}

func creationSettings(brokers int) []config {
	partitions, replicas := (&controller.Create{Partitions: -1, Replicas: -1}).Size(brokers)
	configs := []config{
		fixed("auto.create.topics.enable", kmsg.ConfigTypeBoolean, true),
		fixed("auto.leader.rebalance.enable", kmsg.ConfigTypeBoolean, true),
		fixed("default.replication.factor", kmsg.ConfigTypeInt, replicas),
		fixed("delete.topic.enable", kmsg.ConfigTypeBoolean, true),
		fixed("max.request.partition.size.limit", kmsg.ConfigTypeInt, maxPagePartitions),
		fixed("num.partitions", kmsg.ConfigTypeInt, partitions),
	}
	for _, s := range topic.Table {
		if name, ok := topicDefaults[s.Name]; ok {
			configs = append(configs, fixed(name, s.Values.Type, s.Default))
		}
	}
	return configs
}

func coordinatorSettings(img *controller.Image) []config {
	const integer, short = kmsg.ConfigTypeInt, kmsg.ConfigTypeShort
	offsets, _ := img.Topic(controller.GroupsTopic)
	transactions, _ := img.Topic(controller.TransactionsTopic)
	return []config{
		fixed("group.consumer.heartbeat.interval.ms", integer, managed.HeartbeatInterval.Milliseconds()),
		fixed("group.consumer.max.size", integer, managed.MaxMembers),
		fixed("group.consumer.session.timeout.ms", integer, managed.SessionTimeout.Milliseconds()),
		fixed("group.max.session.timeout.ms", integer, classic.MaxSessionTimeout.Milliseconds()),
		fixed("group.max.size", integer, classic.MaxMembers),
		fixed("group.min.session.timeout.ms", integer, classic.MinSessionTimeout.Milliseconds()),
		fixed("offset.metadata.max.bytes", integer, group.MaxOffsetMetadataBytes),
		fixed("offsets.retention.minutes", integer, math.MaxInt32), // Kafka has no value for "never"
		fixed("offsets.topic.num.partitions", integer, len(offsets.Partitions)),
		fixed("offsets.topic.replication.factor", short, len(offsets.Partitions[0].Replicas)),
		fixed("transaction.max.timeout.ms", integer, state.MaxTimeout.Milliseconds()),
		fixed("transaction.state.log.num.partitions", integer, len(transactions.Partitions)),
		fixed("transaction.state.log.replication.factor", short, len(transactions.Partitions[0].Replicas)),
		fixed("transactional.id.expiration.ms", integer, math.MaxInt32),
	}
}

func fixed(name string, kind kmsg.ConfigType, value any) config {
	return config{Name: name, Value: new(fmt.Sprint(value)), ConfigType: kind, ReadOnly: true, IsDefault: true, Source: source(false)}
}
