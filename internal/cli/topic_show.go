package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

type topicSummary struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	Internal   bool   `json:"internal"`
}

func topicList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List topics"}
	internal := cmd.Flags().Bool("internal", false, "include the internal topics")
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		all, err := a.Topics(ctx)
		if err != nil {
			return err
		}
		topics := []topicSummary{}
		for _, t := range all {
			if *internal || !t.Internal {
				topics = append(topics, topicSummary{t.Name, t.Partitions, t.Replicas, t.Internal})
			}
		}
		return show(topics, func(t table) {
			t.row("TOPIC", "PARTITIONS", "REPLICAS")
			for _, topic := range topics {
				t.row(topic.Name, topic.Partitions, topic.Replicas)
			}
		})
	})
	return cmd
}

type topicReport struct {
	admin.TopicReport
	Holds []admin.RetentionHold `json:"retention_held_by"`
}

func topicDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe TOPIC",
		Short:             "Show a topic's partitions, offsets and settings, and the queues that delay its retention",
		ValidArgsFunction: r.complete(topicNames),
	}
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, args []string) error {
		topic, err := a.Topic(ctx, args[0])
		if err != nil && !inspect.IsIncomplete(err) {
			return err
		}
		if topic.Settings == nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "The settings are left out: they need describe-configs on the topic.")
		}
		holds, unknown := a.RetentionHolds(ctx, topic.Name)
		report := topicReport{topic, holds}
		return show(report, cmp.Or(err, unknown), func(t table) { drawTopic(t, report) })
	})
	return cmd
}

func drawTopic(t table, r topicReport) {
	t.row("Topic", r.Name)
	t.row("ID", r.ID)
	if r.Restoring {
		t.row("State", "being restored from a backup, and closed to clients")
	}
	t.row()
	t.row("PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "START", "END")
	for _, p := range r.Partitions {
		t.row(p.Partition, p.Leader, p.Epoch, p.Replicas, p.InSync, p.Start, p.End)
	}
	drawTieredPartitions(t, r.Partitions)
	if len(r.Holds) > 0 {
		t.row()
		t.row("RETENTION WAITS FOR QUEUE", "OFFSETS", "PARTITIONS")
	}
	for _, h := range r.Holds {
		t.row(h.Queue, h.Offsets, h.Partitions)
	}
	if r.Settings == nil {
		return
	}
	t.row()
	t.row("SETTING", "VALUE", "SOURCE")
	for _, s := range r.Settings {
		t.row(s.Name, s.Value, s.Source)
	}
}
