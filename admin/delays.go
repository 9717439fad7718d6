package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// delayWorkers is how many partitions are asked at once.
const delayWorkers = 16

// statsTimeout keeps a topic without a leader from holding up a list.
const statsTimeout = 5 * time.Second

// MaxPending is the longest page. One more record shows whether a page follows.
const MaxPending = delaymsg.MaxListed - 1

// askDelays gives take the answer of each partition, one call at a time. The error is
// ErrIncomplete if it has passed over partitions that cannot elect a leader.
func (c *Client) askDelays(ctx context.Context, s inspect.Staging, query func(partition int32) *delaymsg.ListQuery, take func(partition int32, resp *delaymsg.Response)) error {
	var mu sync.Mutex
	gaps := make([]error, s.Partitions)
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(delayWorkers)
	for p := range s.Partitions {
		all.Go(func() error {
			resp, err := client.SurveyDelays(ctx, c.kafka, delaymsg.Request{Topic: s.Topic, Partition: p, List: query(p)})
			if err != nil {
				if err = fmt.Errorf("partition %d of %q: %w", p, s.Topic, err); errors.Is(err, client.ErrNoMajority) {
					gaps[p], err = err, nil
				}
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			take(p, resp)
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		return inspect.Classify(err)
	}
	return inspect.Incomplete(cmp.Or(gaps...))
}

// PendingRecord is a delayed record that has not been released.
type PendingRecord struct {
	ID         string // PARTITION:OFFSET in the staging topic
	DelayID    string // the id that its producer gave it, if any
	Due        time.Time
	Key        []byte
	ValueBytes int

	place inspect.Place
}

func pendingRecordOf(partition int32, p delaymsg.Pending) PendingRecord {
	return PendingRecord{
		ID: fmt.Sprintf("%d:%d", partition, p.Offset), DelayID: p.ID, Due: delaymsg.Time(p.Due), Key: p.Key, ValueBytes: p.ValueBytes,
		place: inspect.Place{Due: p.Due, Partition: partition, Offset: p.Offset},
	}
}

// MarshalJSON writes the key as it would a [Name], or null.
func (r PendingRecord) MarshalJSON() ([]byte, error) {
	return inspect.JSON(struct {
		ID         string `json:"id"`
		DelayID    string `json:"delayId,omitempty"`
		Due        string `json:"due"`
		Key        any    `json:"key"`
		ValueBytes int    `json:"valueBytes"`
	}{r.ID, r.DelayID, inspect.DueText(r.Due), inspect.Lossless(r.Key), r.ValueBytes})
}

// PendingPage is part of a topic's pending records, by due time.
type PendingPage struct {
	Records []PendingRecord `json:"records"`
	Next    string          `json:"next,omitempty"` // the token of the next page, if there is one
}

// Pending returns up to count of a topic's delayed records, from 1 to [MaxPending].
// after is the Next of the page before, or empty for the records that are due first.
// The error may be [ErrIncomplete].
func (c *Client) Pending(ctx context.Context, topic, after string, count int) (PendingPage, error) {
	from, ok := inspect.ParsePlace(after)
	if !ok && after != "" {
		return PendingPage{}, invalid("%.60q is not the token of a page", after)
	}
	if count < 1 || count > MaxPending {
		return PendingPage{}, invalid("a page has from 1 to %d records, not %d", MaxPending, count)
	}
	s, err := inspect.FindStaging(ctx, c.kadm, topic)
	if err != nil {
		return PendingPage{}, err
	}
	records := []PendingRecord{}
	query := func(partition int32) *delaymsg.ListQuery { return from.Query(partition, count+1) }
	err = c.askDelays(ctx, s, query, func(partition int32, resp *delaymsg.Response) {
		for _, p := range resp.Pending {
			records = append(records, pendingRecordOf(partition, p))
		}
		slices.SortFunc(records, func(a, b PendingRecord) int { return a.place.Compare(b.place) })
		records = records[:min(len(records), count+1)]
	})
	if len(records) > count {
		return PendingPage{records[:count], records[count-1].place.String()}, err
	}
	return PendingPage{Records: records}, err
}

// CancelPending withdraws a delayed record, by the ID of its [PendingRecord]. If that is not pending,
// or is about to be released, the error matches [ErrNotFound]. After [ErrUnavailable] the record may
// or may not be cancelled, and the call can be repeated.
func (c *Client) CancelPending(ctx context.Context, topic, id string) error {
	partition, offset, ok := inspect.ParseDelayID(id)
	if !ok {
		return invalid("%.60q is not PARTITION:OFFSET", id)
	}
	s, err := inspect.FindStaging(ctx, c.kadm, topic)
	subject, won := fmt.Sprintf("cannot cancel %d:%d", partition, offset), false
	switch {
	case err != nil:
		return err
	case s.Partitions == 0:
		return inspect.Mark(ErrNotFound, fmt.Errorf("%s: topic %q has no delayed records", subject, topic))
	case partition >= s.Partitions:
		return inspect.Mark(ErrNotFound, fmt.Errorf("%s: there is no partition %d of topic %q", subject, partition, topic))
	}
	ask, err := client.StageCancel(ctx, c.kafka, delaymsg.Request{Topic: s.Topic, Partition: partition}, offset)
	if err == nil {
		won, err = client.AwaitCancel(ctx, c.kafka, ask)
	}
	if !won && (err == nil || errors.Is(err, client.ErrTopicRecreated)) {
		return inspect.Mark(ErrNotFound, fmt.Errorf("%s: it has been released, or is about to be, or was never pending", subject))
	}
	return inspect.Refusal(subject, err, "")
}

// DelayReport counts the delayed records of a partition.
type DelayReport struct {
	Partition int32     `json:"partition"`
	Pending   int64     `json:"pending"`
	Overdue   int64     `json:"overdue"`
	Released  int64     `json:"released"`
	Cancelled int64     `json:"cancelled"`
	NextDue   time.Time `json:"nextDue"` // zero if nothing is pending
}

// MarshalJSON writes NextDue to the millisecond, or leaves it out.
func (r DelayReport) MarshalJSON() ([]byte, error) {
	type fields DelayReport
	return json.Marshal(struct {
		fields
		NextDue string `json:"nextDue,omitempty"`
	}{fields(r), inspect.DueText(r.NextDue)})
}

// DelayStats counts the delayed records in each partition of a topic. It returns no
// reports if the topic has never had such a record. With [ErrIncomplete] it returns those of
// the partitions that answered.
func (c *Client) DelayStats(ctx context.Context, topic string) ([]DelayReport, error) {
	s, err := inspect.FindStaging(ctx, c.kadm, topic)
	if err != nil {
		return nil, err
	}
	return c.delayStats(ctx, s)
}

func (c *Client) delayStats(ctx context.Context, s inspect.Staging) ([]DelayReport, error) {
	reports := make([]DelayReport, 0, s.Partitions)
	err := c.askDelays(ctx, s, func(int32) *delaymsg.ListQuery { return nil }, func(partition int32, resp *delaymsg.Response) {
		n := resp.Stats
		reports = append(reports, DelayReport{partition, n.Pending, n.Overdue, n.Released, n.Cancelled, delaymsg.Time(n.NextDue)})
	})
	slices.SortFunc(reports, func(a, b DelayReport) int { return cmp.Compare(a.Partition, b.Partition) })
	return reports, err
}

// SumDelays adds up the reports of a topic's partitions.
func SumDelays(reports []DelayReport) (all DelayReport) {
	for _, p := range reports {
		all.Pending, all.Overdue = all.Pending+p.Pending, all.Overdue+p.Overdue
		all.Released, all.Cancelled = all.Released+p.Released, all.Cancelled+p.Cancelled
		if all.NextDue.IsZero() || !p.NextDue.IsZero() && p.NextDue.Before(all.NextDue) {
			all.NextDue = p.NextDue
		}
	}
	return all
}

// DelaySummary is a topic that has had delayed records.
type DelaySummary struct {
	Topic  string       `json:"topic"`
	Counts *DelayReport `json:"counts"` // nil if a partition did not answer
}

// Delays lists by name the topics that have had delayed records. The error may be [ErrIncomplete].
func (c *Client) Delays(ctx context.Context) ([]DelaySummary, error) {
	details, err := c.kadm.ListTopicsWithInternal(ctx)
	if err != nil {
		return nil, inspect.Refusal("cannot list topics", err, "")
	}
	topics := []DelaySummary{}
	for _, name := range details.Names() {
		if target, staging := delaymsg.Target(name); staging {
			topics = append(topics, DelaySummary{Topic: target})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	var asking errgroup.Group
	asking.SetLimit(delayWorkers)
	for i, t := range topics {
		asking.Go(func() error {
			name := delaymsg.Staging(t.Topic)
			reports, err := c.delayStats(ctx, inspect.Staging{Topic: name, Partitions: int32(len(details[name].Partitions))})
			if err == nil {
				topics[i].Counts = new(SumDelays(reports))
			}
			return inspect.Refusal(fmt.Sprintf("the counts of topic %q are unknown", t.Topic), err, "")
		})
	}
	return topics, inspect.Incomplete(asking.Wait())
}
