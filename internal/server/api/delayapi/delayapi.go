// Package delayapi answers Raftwood's own request about delayed records.
package delayapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// maxSearches is how many lists and statistics are made at once. Each takes time
// and memory that grow with the records pending.
const maxSearches = 2

var outcomes = map[delayq.Outcome]string{
	delayq.Undecided: delaymsg.Undecided, delayq.Cancelled: delaymsg.Cancelled,
	delayq.NotPending: delaymsg.NotPending, delayq.Forgotten: delaymsg.Forgotten,
}

// Backend is what the handler needs from a broker.
type Backend struct {
	// Queue returns the local replica, or an error for the client.
	Queue func(topic string, partition int32) (*delayq.Queue, error)
	// TopicID looks a partition up in this broker's copy of the cluster metadata.
	TopicID func(topic string, partition int32) (id [16]byte, exists bool)
	// IDPartitions returns how many partitions of a staging topic take ids, or an error for the client.
	IDPartitions func(topic string) (int32, error)
}

type handler struct {
	Backend
	searches *semaphore.Weighted
}

// Register adds the handler to m.
func Register(m *wire.Mux, b Backend) {
	h := handler{b, semaphore.NewWeighted(maxSearches)}
	wire.Handle(m, 0, 0, func(ctx context.Context, _ wire.Client, req *delaymsg.Request) kmsg.Response {
		resp := new(delaymsg.Response)
		if err := h.answer(ctx, req, resp); err != nil {
			return &delaymsg.Response{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
		}
		return resp
	})
}

func (h handler) answer(ctx context.Context, req *delaymsg.Request, resp *delaymsg.Response) (err error) {
	if req.IDPartitions {
		resp.IDPartitions, err = h.IDPartitions(req.Topic)
		return err
	}
	// Topic ids are never reused, so if the id matches before and after the lookup, the replica
	// belongs to that topic.
	before := h.checkID(req)
	q, err := h.Queue(req.Topic, req.Partition)
	if err = cmp.Or(before, h.checkID(req), err); err != nil {
		return err
	}
	if req.Outcome != nil {
		outcome, err := q.Outcome(req.Outcome.Record, req.Outcome.Cancel)
		resp.Outcome = outcomes[outcome]
		return err
	}
	if req.List != nil && req.List.ID != "" && !req.List.Schedules {
		resp.Pending, err = q.Find(req.List.ID)
		return err
	}
	if err := h.searches.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.searches.Release(1)
	if req.List != nil {
		resp.Pending, err = list(q, req.List)
	} else {
		resp.Stats, err = stats(q)
	}
	return err
}

func (h handler) checkID(req *delaymsg.Request) error {
	if id, _ := h.TopicID(req.Topic, req.Partition); req.TopicID != "" && req.TopicID != base64.RawURLEncoding.EncodeToString(id[:]) {
		return kafkaerr.New(kerr.UnknownTopicID, "topic %.255q does not have the id %.40q", req.Topic, req.TopicID)
	}
	return nil
}

func list(q *delayq.Queue, query *delaymsg.ListQuery) ([]delaymsg.Pending, error) {
	if query.Schedules {
		return q.Schedules(query.ID)
	}
	if query.Limit < 1 || query.Limit > delaymsg.MaxListed {
		return nil, kafkaerr.New(kerr.InvalidRequest, "a page has 1 to %d records, not %d", delaymsg.MaxListed, query.Limit)
	}
	return q.List(time.UnixMilli(query.AfterDue), query.AfterOffset, query.Limit)
}

func stats(q *delayq.Queue) (delaymsg.Stats, error) {
	s, err := q.Stats()
	stats := delaymsg.Stats{Pending: s.Pending, Overdue: s.Overdue, Released: s.Released, Cancelled: s.Cancelled}
	if !s.NextDue.IsZero() {
		stats.NextDue = s.NextDue.UnixMilli()
	}
	return stats, err
}
