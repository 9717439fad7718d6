package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/queuemsg"
)

func queueNames(ctx context.Context, a admin) (names []string, err error) {
	listed, err := (&kmsg.ListGroupsRequest{TypesFilter: []string{"share"}}).RequestWith(ctx, a.raw)
	if err != nil {
		return nil, err
	}
	for _, g := range listed.Groups {
		names = append(names, g.Group)
	}
	slices.Sort(names)
	return slices.Compact(names), kerr.ErrorForCode(listed.ErrorCode)
}

// queueCounts has no Waiting while a partition has no leader.
type queueCounts struct {
	Waiting  *int64 `json:"waiting"`
	InFlight int64  `json:"inFlight"`
	Retrying int64  `json:"retrying"`
	Dead     int64  `json:"dead"`
	Owed     int64  `json:"deadLettersOwed"`
}

type queueSummary struct {
	Queue   name `json:"queue"`
	Workers int  `json:"workers"`
	queueCounts
}

type queuePartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start"`
	queueCounts
}

type queueReport struct {
	queueSummary
	Settings   map[string]string `json:"settings"`
	Partitions []queuePartition  `json:"partitions"`
}

func (a admin) queue(ctx context.Context, queue string) (queueReport, error) {
	report := queueReport{queueSummary{Queue: name(queue), queueCounts: queueCounts{Waiting: new(int64)}}, map[string]string{}, []queuePartition{}}
	groups, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(ctx, a.raw)
	if err != nil {
		return report, err
	}
	for _, g := range groups.Groups {
		if report.Workers = len(g.Members); g.ErrorCode != 0 {
			return report, kerr.ErrorForCode(g.ErrorCode)
		}
	}
	req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: queue}}}
	offsets, err := req.RequestWith(ctx, a.raw)
	if err != nil {
		return report, err
	}
	for _, g := range offsets.Groups {
		err = kerr.ErrorForCode(g.ErrorCode)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				report.add(t.Topic, p)
			}
		}
	}
	slices.SortFunc(report.Partitions, func(a, b queuePartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return report, err
}

func (r *queueReport) add(topic string, p kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition) {
	c := queuemsg.CountsOf(&p.UnknownTags)
	counts := queueCounts{nil, c.InFlight, c.Retrying, c.Dead, c.Owed}
	if p.Lag >= 0 {
		counts.Waiting = new(max(0, p.Lag-c.InFlight-c.Retrying))
	}
	if r.Waiting == nil || counts.Waiting == nil {
		r.Waiting = nil
	} else {
		*r.Waiting += *counts.Waiting
	}
	r.InFlight, r.Retrying, r.Dead, r.Owed = r.InFlight+c.InFlight, r.Retrying+c.Retrying, r.Dead+c.Dead, r.Owed+c.Owed
	r.Partitions = append(r.Partitions, queuePartition{topic, p.Partition, p.StartOffset, counts})
}

func queueList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List queues, with their records waiting, in flight, retrying and dead",
		Args: operands, ValidArgsFunction: cobra.NoFileCompletions,
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			names, err := queueNames(ctx, a)
			if err != nil {
				return refusal("cannot list queues", err, "")
			}
			queues := []queueSummary{}
			for _, queue := range names {
				if report, err := a.queue(ctx, queue); err == nil {
					queues = append(queues, report.queueSummary)
				} else if err != kerr.GroupIDNotFound { // which is one just deleted
					return refusal(fmt.Sprintf("queue %q", queue), err, "")
				}
			}
			return show(queues, func(t table) {
				t.row("QUEUE", "WORKERS", "WAITING", "IN-FLIGHT", "RETRYING", "DEAD")
				for _, q := range queues {
					t.row(q.Queue, q.Workers, q.Waiting, q.InFlight, q.Retrying, q.Dead)
				}
			})
		})
	}
	return cmd
}

func queueDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "describe QUEUE", Short: "Show a queue's settings, and its records in each partition",
		Args: operands, ValidArgsFunction: r.complete(queueNames),
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			report, err := a.queue(ctx, args[0])
			var settings []client.GroupSetting
			if err == nil {
				settings, err = client.GroupSettings(ctx, a.raw, args[0])
			}
			if err != nil {
				return refusal(fmt.Sprintf("queue %q", args[0]), err, "")
			}
			for _, s := range settings {
				report.Settings[s.Name] = s.Value
			}
			return show(report, func(t table) { report.draw(t, settings) })
		})
	}
	return cmd
}

func (r queueReport) draw(t table, settings []client.GroupSetting) {
	t.row("Queue", r.Queue)
	t.row("Workers", r.Workers)
	if r.Owed > 0 {
		t.row("Dead letters not yet written", r.Owed)
	}
	for _, s := range settings {
		if s.Set {
			t.row(s.Name, s.Value)
		}
	}
	t.row()
	t.row("TOPIC", "PARTITION", "START", "WAITING", "IN-FLIGHT", "RETRYING", "DEAD")
	for _, p := range r.Partitions {
		t.row(p.Topic, p.Partition, p.Start, p.Waiting, p.InFlight, p.Retrying, p.Dead)
	}
}
