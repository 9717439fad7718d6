package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/delaymsg"
)

// offsetsTimeout bounds the wait for partitions that have no leader, where a
// listing is of more use with gaps than not at all.
const offsetsTimeout = 3 * time.Second

type topicSummary struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	Internal   bool   `json:"internal"`
}

func topicList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List topics", Args: operands, ValidArgsFunction: cobra.NoFileCompletions}
	internal := cmd.Flags().Bool("internal", false, "include the cluster's own topics")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			details, err := a.ListTopicsWithInternal(ctx)
			if err != nil {
				return refusal("cannot list topics", err, "")
			}
			topics := []topicSummary{}
			for _, d := range details.Sorted() {
				if *internal || !d.IsInternal {
					topics = append(topics, topicSummary{d.Topic, len(d.Partitions), d.Partitions.NumReplicas(), d.IsInternal})
				}
			}
			return show(topics, func(t table) {
				t.row("TOPIC", "PARTITIONS", "REPLICAS")
				for _, topic := range topics {
					t.row(topic.Name, topic.Partitions, topic.Replicas)
				}
			})
		})
	}
	return cmd
}

type topicReport struct {
	Name       string            `json:"name"`
	ID         string            `json:"id"`
	Partitions []partitionReport `json:"partitions"`
	Settings   []settingReport   `json:"settings"`
}

type partitionReport struct {
	Partition int32   `json:"partition"`
	Leader    *int32  `json:"leader"`
	Epoch     *int32  `json:"epoch"`
	Replicas  []int32 `json:"replicas"`
	InSync    []int32 `json:"in_sync"`
	Start     *int64  `json:"start"`
	End       *int64  `json:"end"`
}

type settingReport struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"`
}

func topicDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe TOPIC",
		Short:             "Show a topic's partitions, offsets and settings",
		Args:              operands,
		ValidArgsFunction: r.complete(topicNames),
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			report, err := a.describeTopic(ctx, args[0])
			if err != nil {
				return err
			}
			return show(report, report.draw)
		})
	}
	return cmd
}

func (a admin) describeTopic(ctx context.Context, topic string) (topicReport, error) {
	detail, err := a.topic(ctx, topic)
	if err != nil {
		return topicReport{}, err
	}
	report := topicReport{Name: topic, ID: uuid.UUID(detail.ID).String()}
	if report.Settings, err = a.settings(ctx, topic); err != nil {
		return topicReport{}, err
	}
	var starts, ends kadm.ListedOffsets
	if holdsRecords(detail) {
		ctx, cancel := context.WithTimeout(ctx, offsetsTimeout)
		defer cancel()
		var lookups sync.WaitGroup
		lookups.Go(func() { starts, _ = a.ListStartOffsets(ctx, topic) })
		lookups.Go(func() { ends, _ = a.ListEndOffsets(ctx, topic) })
		lookups.Wait()
	}
	for _, p := range detail.Partitions.Sorted() {
		report.Partitions = append(report.Partitions, partitionReport{
			Partition: p.Partition, Leader: known(p.Leader), Epoch: known(p.LeaderEpoch),
			Replicas: p.Replicas, InSync: append([]int32{}, p.ISR...),
			Start: listedOffset(starts, topic, p.Partition), End: listedOffset(ends, topic, p.Partition),
		})
	}
	return report, nil
}

func (r topicReport) draw(t table) {
	t.row("Topic", r.Name)
	t.row("ID", r.ID)
	t.row()
	t.row("PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "START", "END")
	for _, p := range r.Partitions {
		t.row(p.Partition, p.Leader, p.Epoch, p.Replicas, p.InSync, p.Start, p.End)
	}
	t.row()
	t.row("SETTING", "VALUE", "SOURCE")
	for _, s := range r.Settings {
		source := "topic"
		if s.Default {
			source = "default"
		}
		t.row(s.Name, s.Value, source)
	}
}

func listedOffset(offsets kadm.ListedOffsets, topic string, partition int32) *int64 {
	if o, ok := offsets.Lookup(topic, partition); ok && o.Err == nil {
		return known(o.Offset)
	}
	return nil
}

// topic describes one topic, without creating it.
func (a admin) topic(ctx context.Context, topic string) (kadm.TopicDetail, error) {
	details, err := a.ListTopicsWithInternal(ctx, topic)
	detail, found := details[topic]
	if err == nil && !found {
		err = kerr.UnknownTopicOrPartition
	}
	return detail, refusal(fmt.Sprintf("topic %q", topic), cmp.Or(err, detail.Err), "")
}

// holdsRecords is false for the internal topics that clients cannot read or write.
func holdsRecords(topic kadm.TopicDetail) bool {
	_, staging := delaymsg.Target(topic.Topic)
	return staging || !topic.IsInternal
}

// userTopic is topic, for one whose records clients may read and write.
func (a admin) userTopic(ctx context.Context, topic string) (kadm.TopicDetail, error) {
	detail, err := a.topic(ctx, topic)
	if err == nil && !holdsRecords(detail) {
		err = fmt.Errorf("topic %q is the cluster's own: clients cannot read or write it", topic)
	}
	return detail, err
}

func (a admin) settings(ctx context.Context, topic string) ([]settingReport, error) {
	described, err := a.DescribeTopicConfigs(ctx, topic)
	resource, missing := described.On(topic, nil)
	if err := cmp.Or(err, missing, resource.Err); err != nil {
		return nil, refusal(fmt.Sprintf("topic %q", topic), err, resource.ErrMessage)
	}
	settings := []settingReport{}
	for _, c := range resource.Configs {
		settings = append(settings, settingReport{c.Key, c.MaybeValue(), c.Source != kmsg.ConfigSourceDynamicTopicConfig})
	}
	slices.SortFunc(settings, func(a, b settingReport) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}
