package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// TopicSummary is a topic in a list.
type TopicSummary struct {
	Name            string `json:"name"`
	Internal        bool   `json:"internal"` // the cluster's own, or a staging topic for delayed records
	Partitions      int    `json:"partitions"`
	Replicas        int    `json:"replicas"`
	Leaderless      int    `json:"leaderless"`
	UnderReplicated int    `json:"underReplicated"`
}

// Topics lists by name the topics that the user may describe, the internal ones included.
func (c *Client) Topics(ctx context.Context) ([]TopicSummary, error) {
	details, err := c.kadm.ListTopicsWithInternal(ctx)
	if err != nil {
		return nil, inspect.Refusal("cannot list topics", err, "")
	}
	topics := []TopicSummary{}
	for _, d := range details.Sorted() {
		t := TopicSummary{Name: d.Topic, Internal: d.IsInternal, Partitions: len(d.Partitions), Replicas: d.Partitions.NumReplicas()}
		for _, p := range d.Partitions {
			if p.Leader < 0 {
				t.Leaderless++
			} else if len(p.ISR) < len(p.Replicas) {
				t.UnderReplicated++
			}
		}
		topics = append(topics, t)
	}
	return topics, nil
}

// TopicReport describes a topic.
type TopicReport struct {
	Name       string            `json:"name"`
	ID         string            `json:"id"`
	Partitions []PartitionReport `json:"partitions"`
	Settings   []SettingReport   `json:"settings"`
	// Restoring says that a restore from a backup has not finished. The topic then serves no client,
	// and has no offsets here.
	Restoring bool `json:"restoring,omitempty"`
}

// PartitionReport has no leader, epoch or offsets while no replica leads the partition.
type PartitionReport struct {
	Partition int32   `json:"partition"`
	Leader    *int32  `json:"leader"`
	Epoch     *int32  `json:"epoch"`
	Replicas  []int32 `json:"replicas"`
	InSync    []int32 `json:"in_sync"`
	Start     *int64  `json:"start"`
	End       *int64  `json:"end"` // the offset after the last committed record
	// Tiered is nil unless the topic is tiered, and the leader has answered.
	Tiered *TieredPartition `json:"tiered,omitempty"`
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
	report.Restoring = c.restoring(ctx, topic)
	readable := inspect.HoldsRecords(detail) && !report.Restoring
	if readable {
		starts, ends = inspect.Offsets(ctx, c.kadm, topic)
	}
	for _, p := range detail.Partitions.Sorted() {
		report.Partitions = append(report.Partitions, PartitionReport{
			Partition: p.Partition, Leader: inspect.Known(p.Leader), Epoch: inspect.Known(p.LeaderEpoch),
			Replicas: p.Replicas, InSync: append([]int32{}, p.ISR...),
			Start: listedOffset(starts, topic, p.Partition), End: listedOffset(ends, topic, p.Partition),
		})
	}
	if !report.Restoring {
		c.addTiering(ctx, &report)
	}
	for _, p := range report.Partitions {
		if readable && (p.Start == nil || p.End == nil) {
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
