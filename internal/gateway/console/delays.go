package console

import (
	"context"
	"errors"
	"net/http"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/producer"
)

func listDelays(ctx context.Context, c call) (any, error) { return c.admin.Delays(ctx) }

func listPending(ctx context.Context, c call) (any, error) {
	topic := c.param("topic")
	if err := c.checkTopic(ctx, topic); err != nil {
		return nil, err
	}
	page, err := c.admin.Pending(ctx, topic, c.param("after"), pageRecords)
	if err != nil {
		return nil, err
	}
	reports, err := c.admin.DelayStats(ctx, topic)
	return struct {
		admin.PendingPage
		Counts admin.DelayReport `json:"counts"`
	}{page, admin.SumDelays(reports)}, err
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
	if err := c.checkTopic(ctx, which.Topic); err != nil {
		return nil, err
	}
	staging, err := inspect.FindStaging(ctx, c.kadm, which.Topic)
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
