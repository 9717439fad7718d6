package adminapi

import (
	"context"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// alterConfigs replaces all of a topic's, a group's or the cluster's settings: one that is left
// out, or has a null value, goes back to its default.
func (b Backend) alterConfigs(ctx context.Context, client wire.Client, req *kmsg.AlterConfigsRequest) kmsg.Response {
	items := make([]item, len(req.Resources))
	for i, r := range req.Resources {
		configure := &controller.Configure{Topic: r.ResourceName, Reset: true}
		for _, c := range r.Configs {
			edit := topic.Edit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpDelete}
			if c.Value != nil {
				edit = topic.Edit{Name: c.Name, Value: *c.Value}
			}
			configure.Edits = append(configure.Edits, edit)
		}
		items[i] = b.configureItem(client.Rights, r.ResourceType, configure)
	}
	b.submit(ctx, items, 0, req.ValidateOnly)

	resp := kmsg.NewPtrAlterConfigsResponse()
	for i, it := range items {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: req.Resources[i].ResourceType, ResourceName: it.topic,
			ErrorCode: kafkaerr.Code(it.err), ErrorMessage: kafkaerr.Message(it.err),
		})
	}
	return resp
}

func (b Backend) configureItem(rights *access.Rights, kind kmsg.ConfigResourceType, configure *controller.Configure) item {
	it := item{topic: configure.Topic, op: controller.Operation{Configure: configure}}
	if it.err = checkSettings(rights, access.AlterConfigs, kind, configure.Topic); it.err != nil {
		return it
	}
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
	case kmsg.ConfigResourceTypeGroupConfig:
		it.op = controller.Operation{ConfigureGroup: &controller.ConfigureGroup{Group: configure.Topic, Reset: configure.Reset, Edits: configure.Edits}}
		it.err = b.sponsor(rights, it.op.ConfigureGroup)
	case kmsg.ConfigResourceTypeBroker:
		if configure.Topic != "" {
			it.err = errOneBroker
			break
		}
		it.op = controller.Operation{ConfigureCluster: &controller.ConfigureCluster{Reset: configure.Reset, Edits: configure.Edits}}
		it.err = b.checkChangeable(configure.Edits)
	default:
		it.err = kafkaerr.New(kerr.InvalidRequest, "only the settings of topics, groups and the cluster can be changed")
	}
	return it
}

var errOneBroker = kafkaerr.New(kerr.InvalidRequest,
	"settings cannot be changed for one broker: leave the broker's id empty, as --entity-default does, to change them for all")
