package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// offsetsTimeout bounds the wait for partitions that have no leader, where a
// listing is of more use with gaps than not at all.
const offsetsTimeout = 3 * time.Second

type TopicReport struct {
	Name       string            `json:"name"`
	ID         string            `json:"id"`
	Partitions []PartitionReport `json:"partitions"`
	Settings   []SettingReport   `json:"settings"`
}

type PartitionReport struct {
	Partition int32   `json:"partition"`
	Leader    *int32  `json:"leader"`
	Epoch     *int32  `json:"epoch"`
	Replicas  []int32 `json:"replicas"`
	InSync    []int32 `json:"in_sync"`
	Start     *int64  `json:"start"`
	End       *int64  `json:"end"`
}

type SettingReport struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"` // the topic has no value of its own
	Source  string `json:"source"`  // "topic", "cluster" or "default"
}

// DescribeTopic leaves out the settings if the user may not see them. The error is
// Incomplete if it cannot learn an offset.
func DescribeTopic(ctx context.Context, a *kadm.Client, topic string) (TopicReport, error) {
	detail, err := Topic(ctx, a, topic)
	if err != nil {
		return TopicReport{}, err
	}
	report := TopicReport{Name: topic, ID: uuid.UUID(detail.ID).String()}
	if report.Settings, err = Settings(ctx, a, topic); err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return TopicReport{}, err
	}
	var starts, ends kadm.ListedOffsets
	if HoldsRecords(detail) {
		starts, ends = Offsets(ctx, a, topic)
	}
	for _, p := range detail.Partitions.Sorted() {
		report.Partitions = append(report.Partitions, PartitionReport{
			Partition: p.Partition, Leader: Known(p.Leader), Epoch: Known(p.LeaderEpoch),
			Replicas: p.Replicas, InSync: append([]int32{}, p.ISR...),
			Start: listedOffset(starts, topic, p.Partition), End: listedOffset(ends, topic, p.Partition),
		})
	}
	for _, p := range report.Partitions {
		if HoldsRecords(detail) && (p.Start == nil || p.End == nil) {
			return report, Incomplete(errNoLeader(topic, p.Partition))
		}
	}
	return report, nil
}

func errNoLeader(topic string, partition int32) error {
	return fmt.Errorf("no leader of %s-%d has answered; are brokers down?", topic, partition)
}

// Offsets returns the starts and ends of the topics, with gaps where it gets none.
func Offsets(ctx context.Context, a *kadm.Client, topics ...string) (starts, ends kadm.ListedOffsets) {
	if len(topics) == 0 { // which kadm takes for all
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, offsetsTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	lookups.Go(func() { starts, _ = a.ListStartOffsets(ctx, topics...) })
	lookups.Go(func() { ends, _ = a.ListEndOffsets(ctx, topics...) })
	lookups.Wait()
	return starts, ends
}

func listedOffset(offsets kadm.ListedOffsets, topic string, partition int32) *int64 {
	if o, ok := offsets.Lookup(topic, partition); ok && o.Err == nil {
		return Known(o.Offset)
	}
	return nil
}

// Topic describes one topic, without creating it.
func Topic(ctx context.Context, a *kadm.Client, topic string) (kadm.TopicDetail, error) {
	details, err := a.ListTopicsWithInternal(ctx, topic)
	detail, found := details[topic]
	if err == nil && !found {
		err = kerr.UnknownTopicOrPartition
	}
	return detail, Refusal(fmt.Sprintf("topic %q", topic), cmp.Or(err, detail.Err), "")
}

// HoldsRecords is false for the internal topics that clients cannot read or write.
func HoldsRecords(topic kadm.TopicDetail) bool {
	_, staging := delaymsg.Target(topic.Topic)
	return staging || !topic.IsInternal
}

// UserTopic is Topic, for one whose records clients may read and write.
func UserTopic(ctx context.Context, a *kadm.Client, topic string) (kadm.TopicDetail, error) {
	detail, err := Topic(ctx, a, topic)
	if err == nil && !HoldsRecords(detail) {
		err = fmt.Errorf("topic %q is the cluster's own: clients cannot read or write it", topic)
	}
	return detail, err
}

// Settings returns all of a topic's settings, by name.
func Settings(ctx context.Context, a *kadm.Client, topic string) ([]SettingReport, error) {
	described, err := a.DescribeTopicConfigs(ctx, topic)
	resource, missing := described.On(topic, nil)
	if err := cmp.Or(err, missing, resource.Err); err != nil {
		return nil, Refusal(fmt.Sprintf("topic %q", topic), err, resource.ErrMessage)
	}
	settings := []SettingReport{}
	for _, c := range resource.Configs {
		settings = append(settings, SettingReport{c.Key, c.MaybeValue(), c.Source != kmsg.ConfigSourceDynamicTopicConfig, SourceName(c.Source)})
	}
	slices.SortFunc(settings, func(a, b SettingReport) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}

// SourceName says in a word where the value of a topic's or a broker's setting was set.
func SourceName(source kmsg.ConfigSource) string {
	switch source {
	case kmsg.ConfigSourceDynamicTopicConfig:
		return "topic"
	case kmsg.ConfigSourceDynamicDefaultBrokerConfig:
		return "cluster"
	case kmsg.ConfigSourceStaticBrokerConfig:
		return "broker"
	}
	return "default"
}

// CheckPartition fails if the topic has no partition n.
func CheckPartition(topic kadm.TopicDetail, n int32) error {
	if _, ok := topic.Partitions[n]; !ok {
		return fmt.Errorf("topic %q has no partition %d: they run from 0 to %d", topic.Topic, n, len(topic.Partitions)-1)
	}
	return nil
}
