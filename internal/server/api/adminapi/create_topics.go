package adminapi

import (
	"cmp"
	"context"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (b Backend) createTopics(ctx context.Context, c wire.Client, req *kmsg.CreateTopicsRequest) kmsg.Response {
	items := make([]item, len(req.Topics))
	for i, t := range req.Topics {
		create, err := newCreate(t)
		items[i] = item{topic: t.Topic, op: controller.Operation{Create: create}, err: cmp.Or(c.Rights.CheckCreate(t.Topic), err)}
	}
	b.submit(ctx, items, req.TimeoutMillis, req.ValidateOnly)

	resp := kmsg.NewPtrCreateTopicsResponse()
	img := b.Controller.Image()
	for _, it := range items {
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.ErrorCode, out.ErrorMessage = it.topic, kafkaerr.Code(it.err), kafkaerr.Message(it.err)
		if it.err == nil {
			describeCreated(&out, it.op.Create, img)
			if !c.Rights.Allows(access.DescribeConfigs, access.Topic, it.topic) {
				out.NumPartitions, out.ReplicationFactor, out.Configs, out.ConfigErrorCode = -1, -1, nil, kerr.TopicAuthorizationFailed.Code
			}
			if !req.ValidateOnly {
				out.TopicID = it.op.Create.ID
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func newCreate(t kmsg.CreateTopicsRequestTopic) (*controller.Create, error) {
	create := &controller.Create{Topic: t.Topic, ID: uuid.New(), Partitions: t.NumPartitions, Replicas: t.ReplicationFactor}
	for _, c := range t.Configs {
		if c.Value == nil {
			return nil, kafkaerr.New(kerr.InvalidConfig, "setting %.100q has no value", c.Name)
		}
		create.Settings = append(create.Settings, topic.Edit{Name: c.Name, Value: *c.Value})
	}
	create.Assignment = make([][]int32, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(create.Assignment) || create.Assignment[a.Partition] != nil {
			return nil, kafkaerr.New(kerr.InvalidReplicaAssignment, "the assignment must name each of partitions 0 to %d once", len(create.Assignment)-1)
		}
		create.Assignment[a.Partition] = a.Replicas
	}
	return create, nil
}

func describeCreated(out *kmsg.CreateTopicsResponseTopic, create *controller.Create, img *controller.Image) {
	partitions, replicas := create.Size(img)
	defaults := img.Defaults(create.Topic)
	overrides, err := defaults.Edited(nil, create.Settings)
	if target, staging := img.Target(create.Topic); staging {
		partitions, replicas, overrides = len(target.Partitions), len(target.Partitions[0].Replicas), target.Overrides.ForStaging()
	}
	out.NumPartitions, out.ReplicationFactor = int32(partitions), int16(replicas)
	if out.ConfigErrorCode = kafkaerr.Code(err); err != nil {
		return
	}
	for _, s := range topic.Table {
		c := describeTopicSetting(s, overrides, defaults)
		out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: s.Name, Value: c.Value, Source: int8(c.Source)})
	}
}
