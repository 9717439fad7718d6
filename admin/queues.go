package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// QueueNames returns the names in order. The error may be [ErrIncomplete].
func (c *Client) QueueNames(ctx context.Context) ([]string, error) { return c.groupNames(ctx, "share") }

// QueueCounts has no Waiting, Outstanding or Redriven while a partition has no leader.
type QueueCounts struct {
	Waiting  *int64 `json:"waiting"`
	InFlight int64  `json:"inFlight"`
	Retrying int64  `json:"retrying"`
	Dead     int64  `json:"dead"`
	Lost     int64  `json:"lost"` // offsets deleted before the queue had finished them
	Owed     int64  `json:"deadLettersOwed"`
	// Duplicates is a running total of the records that were skipped for their job id.
	Duplicates int64 `json:"duplicates,omitempty"`
	// Unchecked is the part of Waiting that has not been compared with the queue's bindings yet.
	Unchecked int64 `json:"unchecked,omitempty"`
	// Dead is a running total. Of its letters, Redriven have been sent back, and Outstanding have not.
	Outstanding *int64 `json:"outstanding"`
	Redriven    *int64 `json:"redriven"`
}

type QueueSummary struct {
	Queue   Name `json:"queue"`
	Workers int  `json:"workers"`
	QueueCounts
}

type QueuePartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start"`
	QueueCounts
}

type QueueReport struct {
	QueueSummary
	Settings   map[string]string `json:"settings"`
	Partitions []QueuePartition  `json:"partitions"`
	Changed    []string          `json:"-"` // the settings that are not defaults
	// Sources says who gave each of those.
	Sources map[string]QueueSetting `json:"sources,omitempty"`
}

// Queues lists by name the queues that the user may describe, and that are not
// deleted meanwhile. The error is [ErrIncomplete] if a queue or a figure may be missing.
func (c *Client) Queues(ctx context.Context) ([]QueueSummary, error) {
	names, unknown := c.QueueNames(ctx)
	if unknown != nil && !inspect.IsIncomplete(unknown) {
		return nil, unknown
	}
	queues := []QueueSummary{}
	for _, queue := range names {
		report, err := countQueue(ctx, c.kafka, queue)
		if err == nil {
			queues, err = append(queues, report.QueueSummary), report.whyUnknown()
		}
		if !errors.Is(err, kerr.GroupIDNotFound) && !errors.Is(err, kerr.GroupAuthorizationFailed) {
			unknown = cmp.Or(unknown, inspect.Refusal(fmt.Sprintf("queue %q", queue), err, ""))
		}
	}
	return queues, inspect.Incomplete(unknown)
}

// Queue describes a queue. It leaves out the settings if the user may not see them.
// The error is [ErrIncomplete] if a partition's figures are missing.
func (c *Client) Queue(ctx context.Context, queue string) (QueueReport, error) {
	report, err := countQueue(ctx, c.kafka, queue)
	var settings []client.GroupSetting
	if err == nil {
		if settings, err = client.GroupSettings(ctx, c.kafka, queue); errors.Is(err, kerr.GroupAuthorizationFailed) {
			err = nil
		}
	}
	for _, s := range settings {
		if report.Settings[s.Name] = s.Value; s.Set {
			report.Changed, report.Sources[s.Name] = append(report.Changed, s.Name), queueSetting(s)
		}
	}
	subject := fmt.Sprintf("queue %q", queue)
	if err != nil {
		return report, inspect.Refusal(subject, err, "")
	}
	return report, inspect.Incomplete(inspect.Refusal(subject, report.whyUnknown(), ""))
}

func (r *QueueReport) whyUnknown() error {
	for _, p := range r.Partitions {
		if p.Waiting == nil {
			return errNoLeader(p.Topic, p.Partition)
		}
	}
	return nil
}

func countQueue(ctx context.Context, cl *kgo.Client, queue string) (QueueReport, error) {
	report := QueueReport{QueueSummary{Queue: Name(queue), QueueCounts: QueueCounts{Waiting: new(int64), Outstanding: new(int64), Redriven: new(int64)}}, map[string]string{}, []QueuePartition{}, nil, map[string]QueueSetting{}}
	groups, err := (&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{queue}}).RequestWith(ctx, cl)
	if err != nil {
		return report, err
	}
	for _, g := range groups.Groups {
		if report.Workers = len(g.Members); g.ErrorCode != 0 {
			return report, kerr.ErrorForCode(g.ErrorCode)
		}
	}
	req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: queue}}}
	offsets, err := req.RequestWith(ctx, cl)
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
	slices.SortFunc(report.Partitions, func(a, b QueuePartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return report, err
}

func (r *QueueReport) add(topic string, p kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition) {
	c := queuemsg.CountsOf(&p.UnknownTags)
	counts := QueueCounts{InFlight: c.InFlight, Retrying: c.Retrying, Dead: c.Dead, Lost: c.Lost, Owed: c.Owed, Duplicates: c.Duplicates, Unchecked: c.Unread}
	if p.Lag >= 0 {
		counts.Waiting = new(max(0, p.Lag-c.InFlight-c.Retrying))
		counts.Outstanding, counts.Redriven = new(c.Outstanding()), new(c.Redriven)
	}
	if r.Waiting == nil || counts.Waiting == nil {
		r.Waiting, r.Outstanding, r.Redriven = nil, nil, nil
	} else {
		*r.Waiting += *counts.Waiting
		*r.Outstanding += *counts.Outstanding
		*r.Redriven += *counts.Redriven
	}
	r.InFlight, r.Retrying, r.Dead, r.Owed = r.InFlight+c.InFlight, r.Retrying+c.Retrying, r.Dead+c.Dead, r.Owed+c.Owed
	r.Lost, r.Duplicates, r.Unchecked = r.Lost+c.Lost, r.Duplicates+c.Duplicates, r.Unchecked+c.Unread
	r.Partitions = append(r.Partitions, QueuePartition{topic, p.Partition, p.StartOffset, counts})
}
