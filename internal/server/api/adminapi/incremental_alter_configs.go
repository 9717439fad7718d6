package adminapi

import (
	"cmp"
	"context"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (b Backend) incrementalAlterConfigs(ctx context.Context, client wire.Client, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	items := make([]item, len(req.Resources))
	for i, r := range req.Resources {
		configure := &controller.Configure{Topic: r.ResourceName}
		var err error
		for _, c := range r.Configs {
			edit := topic.Edit{Name: c.Name, Op: c.Op}
			if c.Value != nil {
				edit.Value = *c.Value
			} else if c.Op != kmsg.IncrementalAlterConfigOpDelete {
				err = kafkaerr.New(kerr.InvalidRequest, "setting %.100q has no value", c.Name)
				break
			}
			configure.Edits = append(configure.Edits, edit)
		}
		items[i] = b.configureItem(client.Rights, r.ResourceType, configure)
		items[i].err = cmp.Or(items[i].err, err)
		items[i].handleThrottles(r.Configs)
	}
	b.submit(ctx, items, 0, req.ValidateOnly)

	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, it := range items {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: req.Resources[i].ResourceType, ResourceName: it.topic,
			ErrorCode: kafkaerr.Code(it.err), ErrorMessage: kafkaerr.Message(it.err),
		})
	}
	return resp
}
