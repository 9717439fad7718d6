package adminapi

import (
	"context"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (b Backend) createPartitions(ctx context.Context, c wire.Client, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	items := make([]item, len(req.Topics))
	for i, t := range req.Topics {
		grow := &controller.Grow{Topic: t.Topic, Total: t.Count}
		for _, a := range t.Assignment {
			grow.Assignment = append(grow.Assignment, a.Replicas)
		}
		items[i] = item{topic: t.Topic, op: controller.Operation{Grow: grow}, err: c.Rights.Check(access.Alter, access.Topic, t.Topic)}
	}
	b.submit(ctx, items, req.TimeoutMillis, req.ValidateOnly)

	resp := kmsg.NewPtrCreatePartitionsResponse()
	for _, it := range items {
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: it.topic, ErrorCode: kafkaerr.Code(it.err), ErrorMessage: kafkaerr.Message(it.err),
		})
	}
	return resp
}
