package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
)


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

// Topic describes a topic. It leaves out the settings if the user may not see them. The error is
// [ErrIncomplete] if it cannot learn an offset.
func (c *Client) Topic(ctx context.Context, topic string) (TopicReport, error) {
	detail, err := inspect.Topic(ctx, c.kadm, topic)
	if err != nil {
		return TopicReport{}, err
	}
	report := TopicReport{Name: topic, ID: uuid.UUID(detail.ID).String()}
	if report.Settings, err = c.TopicSettings(ctx, topic); err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return TopicReport{}, err
	}
	var starts, ends kadm.ListedOffsets
	if inspect.HoldsRecords(detail) {
		starts, ends = inspect.Offsets(ctx, c.kadm, topic)
	}
	for _, p := range detail.Partitions.Sorted() {
		report.Partitions = append(report.Partitions, PartitionReport{
			Partition: p.Partition, Leader: inspect.Known(p.Leader), Epoch: inspect.Known(p.LeaderEpoch),
			Replicas: p.Replicas, InSync: append([]int32{}, p.ISR...),
			Start: listedOffset(starts, topic, p.Partition), End: listedOffset(ends, topic, p.Partition),
		})
	}
	for _, p := range report.Partitions {
		if inspect.HoldsRecords(detail) && (p.Start == nil || p.End == nil) {
			return report, inspect.Incomplete(errNoLeader(topic, p.Partition))
		}
	}
	return report, nil
}

func errNoLeader(topic string, partition int32) error {
	return fmt.Errorf("no leader of %s-%d has answered; are brokers down?", topic, partition)
}


func listedOffset(offsets kadm.ListedOffsets, topic string, partition int32) *int64 {
	if o, ok := offsets.Lookup(topic, partition); ok && o.Err == nil {
		return inspect.Known(o.Offset)
	}
	return nil
}




// TopicSettings returns all of a topic's settings, by name.
func (c *Client) TopicSettings(ctx context.Context, topic string) ([]SettingReport, error) {
	configs, err := inspect.Configs(ctx, c.kadm, topic)
	if err != nil {
		return nil, err
	}
	settings := []SettingReport{}
	for _, s := range configs {
		settings = append(settings, SettingReport{s.Key, s.MaybeValue(), s.Source != kmsg.ConfigSourceDynamicTopicConfig, inspect.SourceName(s.Source)})
	}
	slices.SortFunc(settings, func(a, b SettingReport) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}


