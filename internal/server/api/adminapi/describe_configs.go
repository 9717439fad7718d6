package adminapi

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	config  = kmsg.DescribeConfigsResponseResourceConfig
	synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

func (b Backend) describeConfigs(ctx context.Context, client wire.Client, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	img := b.Controller.Image()
	if slices.ContainsFunc(req.Resources, func(r kmsg.DescribeConfigsRequestResource) bool {
		_, known := img.Topic(r.ResourceName)
		return r.ResourceType == kmsg.ConfigResourceTypeTopic && !known && client.Rights.Allows(access.DescribeConfigs, access.Topic, r.ResourceName)
	}) {
		img = b.catchUp(ctx)
	}

	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}
	key := func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	resp := kmsg.NewPtrDescribeConfigsResponse()
	for _, r := range wire.DistinctBy(req.Resources, key) {
		configs, err := b.resourceConfigs(client.Rights, img, r)
		out := kmsg.DescribeConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName,
			ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err),
		}
		for _, c := range configs {
			if len(r.ConfigNames) > 0 && !slices.Contains(r.ConfigNames, c.Name) {
				continue
			}
			if !req.IncludeSynonyms {
				c.ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				c.Documentation = nil
			}
			out.Configs = append(out.Configs, c)
		}
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

func (b Backend) resourceConfigs(rights *access.Rights, img *controller.Image, r kmsg.DescribeConfigsRequestResource) ([]config, error) {
	if err := checkSettings(rights, access.DescribeConfigs, r.ResourceType, r.ResourceName); err != nil {
		return nil, err
	}
	switch r.ResourceType {
	case kmsg.ConfigResourceTypeTopic:
		return topicConfigs(img, r.ResourceName)
	case kmsg.ConfigResourceTypeBroker:
		return brokerSettings(img, r.ResourceName, b.Protocol)
	case kmsg.ConfigResourceTypeGroupConfig:
		return groupConfigs(img, r.ResourceName)
	}
	return nil, kafkaerr.New(kerr.InvalidRequest, "only topics, groups and brokers have settings")
}

func groupConfigs(img *controller.Image, name string) (configs []config, err error) {
	if err := controller.CheckGroupName(name); err != nil {
		return nil, err
	}
	for _, s := range topic.GroupTable {
		configs = append(configs, describeSetting(s, img.GroupOverrides(name), kmsg.ConfigSourceGroupConfig))
	}
	return configs, nil
}

// describeSetting gives from as the source of a value that was set.
func describeSetting(s topic.Setting, overrides topic.Overrides, from kmsg.ConfigSource) config {
	value, overridden := overrides.Value(s)
	c := config{Name: s.Name, Value: &value, IsDefault: !overridden, Source: source(false), ConfigType: s.Values.Type, Documentation: &s.Doc}
	if overridden {
		c.Source, c.ConfigSynonyms = from, []synonym{{Name: s.Name, Value: &value, Source: from}}
	}
	c.ConfigSynonyms = append(c.ConfigSynonyms, synonym{Name: s.Name, Value: &s.Default, Source: source(false)})
	return c
}

func topicConfigs(img *controller.Image, name string) ([]config, error) {
	if err := topic.CheckName(name); err != nil {
		return nil, err
	}
	t, ok := img.Topic(name)
	if !ok {
		return nil, controller.UnknownTopic(name)
	}
	var configs []config
	_, staging := delaymsg.Target(t.Name)
	for _, s := range topic.Table {
		c := describeSetting(s, t.Overrides, source(true))
		c.ReadOnly = t.Internal || staging
		if !s.HasEffect() {
			c.Documentation = new("No effect. " + s.Doc)
		}
		configs = append(configs, c)
	}
	return configs, nil
}

func source(overridden bool) kmsg.ConfigSource {
	if overridden {
		return kmsg.ConfigSourceDynamicTopicConfig
	}
	return kmsg.ConfigSourceDefaultConfig
}
