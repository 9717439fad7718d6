package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"

	inspect "github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/producer"
)

// statsTimeout keeps a topic without a leader from holding up the list.
const statsTimeout = callTimeout / 3

type delaySummary struct {
	Topic  string               `json:"topic"`
	Counts *inspect.DelayReport `json:"counts"` // nil if a partition did not answer
}

func listDelays(ctx context.Context, c call) (any, error) {
	details, err := c.admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return nil, inspect.Refusal("cannot list topics", err, "")
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	var asking errgroup.Group
	asking.SetLimit(readers)
	topics := []*delaySummary{}
	for _, d := range details.Sorted() {
		target, staging := delaymsg.Target(d.Topic)
		if !staging {
			continue
		}
		summary := &delaySummary{Topic: target}
		topics = append(topics, summary)
		asking.Go(func() error {
			reports, err := inspect.Staging{Topic: d.Topic, Partitions: int32(len(d.Partitions))}.Stats(ctx, c.client)
			if err == nil {
				summary.Counts = new(inspect.SumDelays(reports))
			}
			return inspect.Refusal(fmt.Sprintf("the counts of topic %q are unknown", target), err, "")
		})
	}
	return topics, inspect.Incomplete(asking.Wait())
}

func (c call) staging(ctx context.Context, topic string) (inspect.Staging, error) {
	if err := c.checkTopic(ctx, topic); err != nil {
		return inspect.Staging{}, err
	}
	return inspect.FindStaging(ctx, c.admin, topic)
}

func listPending(ctx context.Context, c call) (any, error) {
	after, ok := inspect.ParsePlace(c.param("after"))
	if !ok && c.param("after") != "" {
		return nil, invalid("%.60q is not the token of a page", c.param("after"))
	}
	staging, err := c.staging(ctx, c.param("topic"))
	if err != nil {
		return nil, err
	}
	page, err := staging.List(ctx, c.client, after, pageRecords)
	if err != nil {
		return nil, err
	}
	reports, err := staging.Stats(ctx, c.client)
	return struct {
		inspect.PendingPage
		Counts inspect.DelayReport `json:"counts"`
	}{page, inspect.SumDelays(reports)}, err
}

func cancelPending(ctx context.Context, c call) (any, error) {
	var which struct{ Topic, ID string }
	if err := decode(c.request, &which); err != nil {
		return nil, err
	}
	partition, offset, ok := inspect.ParseDelayID(which.ID)
	if !ok {
		return nil, invalid("%.60q is not PARTITION:OFFSET", which.ID)
	}
	staging, err := c.staging(ctx, which.Topic)
	if err != nil {
		return nil, err
	}
	tooLate := refuse(http.StatusConflict, "cannot cancel %d:%d: it has been released, or is about to be, or was never pending", partition, offset)
	if partition >= staging.Partitions {
		return nil, tooLate
	}
	p, err := c.producer(ctx)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	if err = p.Cancel(ctx, producer.Result{Topic: staging.Topic, Partition: partition, Offset: offset}); errors.Is(err, producer.ErrNotPending) {
		err = tooLate
	}
	return struct{}{}, err
}
