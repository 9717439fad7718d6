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
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// brokerSettings reports a broker's behaviour under the names that Kafka has
// for it. The empty name asks for what was set for the cluster.
func (b Backend) brokerSettings(img *controller.Image, name, listener string) (configs []config, err error) {
	brokers := img.Brokers()
	switch at := slices.IndexFunc(brokers, func(b controller.Broker) bool { return strconv.Itoa(int(b.ID)) == name }); {
	case name == "":
		configs = slices.DeleteFunc(clusterSettings(img, 0), func(c config) bool { return c.IsDefault })
	case at < 0:
		return nil, kafkaerr.New(kerr.InvalidRequest, "broker %.100q is not in the cluster", name)
	case brokers[at].ID == b.Host.ID():
		configs = slices.Concat(clusterSettings(img, b.Host.ConfiguredCopyRate()), b.fixedSettings(img, brokers[at], listener))
	default: // only the broker itself knows its --copy-rate, and clients ask that one
		configs = slices.DeleteFunc(clusterSettings(img, 0), func(c config) bool { return c.Name == topic.CopyRateSetting && c.IsDefault })
		configs = append(configs, b.fixedSettings(img, brokers[at], listener)...)
	}
	slices.SortFunc(configs, func(a, b config) int { return cmp.Compare(a.Name, b.Name) })
	return configs, nil
}

// clusterSettings describes the settings that can be changed. copyRate is the broker's own, or 0.
func clusterSettings(img *controller.Image, copyRate int64) (configs []config) {
	static := map[string]string{}
	if copyRate > 0 {
		static[topic.CopyRateSetting] = strconv.FormatInt(copyRate, 10)
	}
	for i, s := range topic.AllClusterSettings {
		if i >= len(topic.ClusterTable) {
			s = noteEffect(s)
		} else if s.Name == topic.ReplicasSetting {
			s.Default = strconv.Itoa(min(controller.DefaultReplicas, len(img.Staying())))
		}
		configs = append(configs, describeSetting(s,
			given(img.ClusterOverrides(), s.Name, kmsg.ConfigSourceDynamicDefaultBrokerConfig),
			given(static, s.Name, kmsg.ConfigSourceStaticBrokerConfig), builtIn(s.Name, s.Default)))
	}
	return configs
}

// checkChangeable refuses to edit a setting that is only reported, which the controller would call unknown.
func (b Backend) checkChangeable(edits []topic.Edit) error {
	img := b.Controller.Image()
	self, _ := img.Broker(b.Host.ID())
	for _, c := range b.fixedSettings(img, self, "") {
		if slices.ContainsFunc(edits, func(e topic.Edit) bool { return e.Name == c.Name }) {
			return kafkaerr.New(kerr.InvalidRequest, "%s is read-only", c.Name)
		}
	}
	return nil
}

func (b Backend) fixedSettings(img *controller.Image, broker controller.Broker, listener string) []config {
	broker, _ = broker.On(listener)
	return slices.Concat(identitySettings(broker, b.Protocols[listener]), coordinatorSettings(img), []config{
		fixed("auto.leader.rebalance.enable", kmsg.ConfigTypeBoolean, true),
		fixed("delete.topic.enable", kmsg.ConfigTypeBoolean, true),
		fixed("max.request.partition.size.limit", kmsg.ConfigTypeInt, maxPagePartitions),
	})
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
		fixed("offsets.topic.num.partitions", integer, len(offsets.Partitions)),
		fixed("offsets.topic.replication.factor", short, len(offsets.Partitions[0].Replicas)),
		fixed("transaction.state.log.num.partitions", integer, len(transactions.Partitions)),
		fixed("transaction.state.log.replication.factor", short, len(transactions.Partitions[0].Replicas)),
		fixed("transactional.id.expiration.ms", integer, math.MaxInt32),
	}
}

func fixed(name string, kind kmsg.ConfigType, value any) config {
	return config{Name: name, Value: new(fmt.Sprint(value)), ConfigType: kind, ReadOnly: true, IsDefault: true, Source: kmsg.ConfigSourceDefaultConfig}
}
