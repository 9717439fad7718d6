package adminapi

import (
	"context"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (b Backend) deleteTopics(ctx context.Context, c wire.Client, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	topics := req.Topics
	for _, name := range req.TopicNames { // before version 6
		topics = append(topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	items := make([]item, len(topics))
	for i, t := range topics {
		switch id := uuid.UUID(t.TopicID); {
		case (t.Topic != nil) == (id != uuid.Nil):
			items[i].err = kafkaerr.New(kerr.InvalidRequest, "give either a topic's name or its id")
		case t.Topic != nil:
			items[i] = item{topic: *t.Topic, op: controller.Operation{Delete: &controller.Delete{Topic: *t.Topic}}}
		default:
			items[i] = item{topic: id.URN(), op: controller.Operation{Delete: &controller.Delete{ID: id}}}
		}
	}
	before := b.Controller.Image()
	for i := range items {
		if it := &items[i]; it.err == nil {
			it.err = checkDelete(c.Rights, before, it.op.Delete)
		}
	}
	b.submit(ctx, items, req.TimeoutMillis, false)

	resp := kmsg.NewPtrDeleteTopicsResponse()
	for i, it := range items {
		out := kmsg.DeleteTopicsResponseTopic{
			Topic: topics[i].Topic, TopicID: topics[i].TopicID,
			ErrorCode: kafkaerr.Code(it.err), ErrorMessage: kafkaerr.Message(it.err),
		}
		if op := it.op.Delete; op != nil {
			if t, ok := (topicRef{op.Topic, op.ID}).find(before); ok && c.Rights.Sees(t.Name) {
				out.Topic, out.TopicID = &t.Name, t.ID
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}
