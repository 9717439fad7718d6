package adminapi

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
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
		configs, err := b.resourceConfigs(client, img, r)
		out := kmsg.DescribeConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName,
			ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err),
		}
		if r.ResourceType == kmsg.ConfigResourceTypeGroupConfig && img.FeatureLevel() >= formats.Level2 {
			queuemsg.OfferSources(&out.UnknownTags)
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

func (b Backend) resourceConfigs(c wire.Client, img *controller.Image, r kmsg.DescribeConfigsRequestResource) ([]config, error) {
	if err := checkSettings(c.Rights, access.DescribeConfigs, r.ResourceType, r.ResourceName); err != nil {
		return nil, err
	}
	switch r.ResourceType {
	case kmsg.ConfigResourceTypeTopic:
		return topicConfigs(img, r.ResourceName)
	case kmsg.ConfigResourceTypeBroker:
		return b.brokerSettings(img, r.ResourceName, c.Listener)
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
		var values []synonym
		for _, source := range queuemsg.Sources {
			if value, ok := img.GroupOverrides(name).From(source, s.Name); ok {
				values = append(values, synonym{Name: source.Name(s.Name), Value: &value, Source: kmsg.ConfigSourceGroupConfig})
			}
		}
		configs = append(configs, describeSetting(s, append(values, builtIn(s.Name, s.Default))...))
	}
	return configs, nil
}

// describeSetting takes the values that s may have, in their order of precedence. It skips those
// that are absent, which the last must not be.
func describeSetting(s topic.Setting, values ...synonym) config {
	values = slices.DeleteFunc(values, func(v synonym) bool { return v.Value == nil })
	return config{
		Name: s.Name, Value: values[0].Value, Source: values[0].Source, IsDefault: values[0].Source == kmsg.ConfigSourceDefaultConfig,
		ConfigSynonyms: values, ConfigType: s.Values.Type, Documentation: &s.Doc,
	}
}

// given returns the value that was set under name, if any.
func given(values map[string]string, name string, from kmsg.ConfigSource) synonym {
	if value, set := values[name]; set {
		return synonym{Name: name, Value: &value, Source: from}
	}
	return synonym{}
}

func builtIn(name, value string) synonym {
	return synonym{Name: name, Value: &value, Source: kmsg.ConfigSourceDefaultConfig}
}

// describeTopicSetting names the defaults by their cluster setting, as Kafka does.
func describeTopicSetting(s topic.Setting, overrides topic.Overrides, defaults topic.Defaults) config {
	inherited := given(defaults, s.Name, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	inherited.Name = s.ClusterName()
	return describeSetting(noteEffect(s), given(overrides, s.Name, kmsg.ConfigSourceDynamicTopicConfig), inherited, builtIn(s.ClusterName(), s.Default))
}

// noteEffect has the text of a topic setting, or of its default, say if it has no effect.
func noteEffect(s topic.Setting) topic.Setting {
	if !s.HasEffect() {
		s.Doc = "No effect. " + s.Doc
	}
	return s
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
	overrides := t.EffectiveOverrides()
	for _, s := range topic.Table {
		if s.Name == topic.RemoteStorage && t.TieringInert() {
			s.Doc = "This topic stored true while that had no effect, so it is off until true is set again. " + s.Doc
		}
		c := describeTopicSetting(s, overrides, img.Defaults(name))
		c.ReadOnly = t.Internal || staging
		configs = append(configs, c)
	}
	return configs, nil
}
