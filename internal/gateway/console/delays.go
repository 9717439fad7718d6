package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

type delaySummary struct {
	admin.DelaySummary
	Held int64 `json:"held"` // by delay.ms
}

func listDelays(ctx context.Context, c call) (any, error) {
	staged, gap := c.admin.Delays(ctx)
	if gap != nil && !inspect.IsIncomplete(gap) {
		return nil, gap
	}
	held, err := c.admin.Held(ctx)
	if err != nil && !inspect.IsIncomplete(err) {
		return nil, err
	}
	topics := []delaySummary{}
	for _, t := range staged {
		topics = append(topics, delaySummary{t, held[t.Topic]})
		delete(held, t.Topic)
	}
	for name, n := range held {
		topics = append(topics, delaySummary{admin.DelaySummary{Topic: name, Counts: new(admin.DelayReport)}, n})
	}
	slices.SortFunc(topics, func(a, b delaySummary) int { return cmp.Compare(a.Topic, b.Topic) })
	return topics, cmp.Or(gap, err)
}

// showHeld is asked by every tab of a topic's page, which learns from it that the topic exists, and its id.
// It passes over partitions that do not answer, since the tabs tell of those.
func showHeld(ctx context.Context, c call) (any, error) {
	topic := c.param("topic")
	id, err := c.topicID(ctx, topic)
	if err != nil {
		return nil, err
	}
	held, err := c.admin.Held(ctx, topic)
	if inspect.IsIncomplete(err) {
		err = nil
	}
	return map[string]any{"held": held[topic], "topicId": id}, err
}

func listPending(ctx context.Context, c call) (any, error) {
	topic := c.param("topic")
	if err := c.checkTopic(ctx, topic); err != nil {
		return nil, err
	}
	page, gap := c.admin.Pending(ctx, topic, c.param("after"), pageRecords)
	if gap != nil && !inspect.IsIncomplete(gap) {
		return nil, gap
	}
	reports, err := c.admin.DelayStats(ctx, topic)
	var counts *admin.DelayReport
	if err == nil || len(reports) > 0 {
		counts = new(admin.SumDelays(reports))
	}
	return struct {
		admin.PendingPage
		Counts *admin.DelayReport `json:"counts"` // of the partitions that answered, if any did
	}{page, counts}, cmp.Or(err, gap)
}

func cancelPending(ctx context.Context, c call) (any, error) {
	var which struct{ Topic, ID string }
	if err := decode(c.request, &which); err != nil {
		return nil, err
	}
	if err := c.checkTopic(ctx, which.Topic); err != nil {
		return nil, err
	}
	err := c.admin.CancelPending(ctx, which.Topic, which.ID)
	if errors.Is(err, admin.ErrNotFound) {
		err = refuse(http.StatusConflict, "%v", err)
	}
	return struct{}{}, err
}
