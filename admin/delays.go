package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// delayWorkers is how many partitions are asked at once.
const delayWorkers = 16

// MaxPending is the longest page. One more record shows whether a page follows.
const MaxPending = delaymsg.MaxListed - 1

// Staging is a topic's staging topic. Its methods need a client that knows
// delaymsg.Key.
type Staging struct {
	Topic      string
	Partitions int32 // 0 if nothing has ever been staged
}

// FindStaging takes the name of either topic, and creates neither.
func FindStaging(ctx context.Context, a *kadm.Client, topic string) (Staging, error) {
	topic, _ = delaymsg.Target(topic)
	s := Staging{Topic: delaymsg.Staging(topic)}
	detail, err := UserTopic(ctx, a, topic)
	if err != nil {
		return s, err
	}
	// Asking for its metadata by name would create it.
	switch _, err := Settings(ctx, a, s.Topic); {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		return s, nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		if all, err := a.ListTopicsWithInternal(ctx); err != nil || !all.Has(s.Topic) {
			return s, err
		}
	case err != nil:
		return s, err
	}
	s.Partitions = int32(len(detail.Partitions))
	return s, nil
}

// ask gives take the answer of each partition, one call at a time.
func (s Staging) ask(ctx context.Context, cl *kgo.Client, query func(partition int32) *delaymsg.ListQuery, take func(partition int32, resp *delaymsg.Response)) error {
	var mu sync.Mutex
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(delayWorkers)
	for p := range s.Partitions {
		all.Go(func() error {
			resp, err := client.AskDelays(ctx, cl, delaymsg.Request{Topic: s.Topic, Partition: p, List: query(p)})
			if err != nil {
				return fmt.Errorf("partition %d of %q: %w", p, s.Topic, err)
			}
			mu.Lock()
			defer mu.Unlock()
			take(p, resp)
			return nil
		})
	}
	return all.Wait()
}

type PendingReport struct {
	Place      Place  `json:"-"`
	ID         string `json:"id"`
	Due        string `json:"due"`
	Key        any    `json:"key"`
	RawKey     []byte `json:"-"`
	ValueBytes int    `json:"valueBytes"`
}

type PendingPage struct {
	Records []PendingReport `json:"records"`
	Next    string          `json:"next,omitempty"` // for ParsePlace
}

// List returns the count records that are due first after a place.
func (s Staging) List(ctx context.Context, cl *kgo.Client, after Place, count int) (PendingPage, error) {
	records := []PendingReport{}
	query := func(partition int32) *delaymsg.ListQuery { return after.query(partition, count+1) }
	err := s.ask(ctx, cl, query, func(partition int32, resp *delaymsg.Response) {
		for _, p := range resp.Pending {
			records = append(records, PendingReport{
				Place: Place{p.Due, partition, p.Offset}, ID: fmt.Sprintf("%d:%d", partition, p.Offset),
				Due: dueText(p.Due), Key: Lossless(p.Key), RawKey: p.Key, ValueBytes: p.ValueBytes,
			})
		}
		slices.SortFunc(records, func(a, b PendingReport) int { return a.Place.compare(b.Place) })
		records = records[:min(len(records), count+1)]
	})
	if len(records) > count {
		return PendingPage{records[:count], records[count-1].Place.String()}, err
	}
	return PendingPage{Records: records}, err
}

type DelayReport struct {
	Partition int32  `json:"partition"`
	Pending   int64  `json:"pending"`
	Overdue   int64  `json:"overdue"`
	Released  int64  `json:"released"`
	Cancelled int64  `json:"cancelled"`
	NextDue   string `json:"nextDue,omitempty"`
}

// Stats counts the records of each partition.
func (s Staging) Stats(ctx context.Context, cl *kgo.Client) ([]DelayReport, error) {
	reports := make([]DelayReport, s.Partitions)
	err := s.ask(ctx, cl, func(int32) *delaymsg.ListQuery { return nil }, func(partition int32, resp *delaymsg.Response) {
		n := resp.Stats
		reports[partition] = DelayReport{partition, n.Pending, n.Overdue, n.Released, n.Cancelled, dueText(n.NextDue)}
	})
	return reports, err
}

// SumDelays adds up the reports of a topic's partitions.
func SumDelays(reports []DelayReport) (all DelayReport) {
	for _, p := range reports {
		all.Pending, all.Overdue = all.Pending+p.Pending, all.Overdue+p.Overdue
		all.Released, all.Cancelled = all.Released+p.Released, all.Cancelled+p.Cancelled
		if all.NextDue == "" || p.NextDue != "" && p.NextDue < all.NextDue {
			all.NextDue = p.NextDue
		}
	}
	return all
}

// dueLayout keeps the milliseconds, by which records are ordered.
const dueLayout = "2006-01-02T15:04:05.000Z07:00"

func dueText(ms int64) string {
	if ms == 0 {
		return ""
	}
	return time.UnixMilli(ms).UTC().Format(dueLayout)
}
