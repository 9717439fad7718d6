package adminapi_test

import (
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const topicResource = kmsg.ConfigResourceTypeTopic

func expectOverrides(t *testing.T, at int16, name string, want map[string]string) {
	t.Helper()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: topicResource, ResourceName: name}}
	got := map[string]string{}
	for _, c := range ask[*kmsg.DescribeConfigsResponse](t, at, 4, req).Resources[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			got[c.Name] = *c.Value
		}
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got settings %v, want %v", got, want)
	}
}

func TestDescribeConfigs(t *testing.T) {
	name := fresh()
	create(t, name, "retention.ms", "1000")
	eachVersion(t, kmsg.DescribeConfigs, func(t *testing.T, v int16, absent string) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		req.IncludeSynonyms, req.IncludeDocumentation = true, true
		req.Resources = []kmsg.DescribeConfigsRequestResource{
			{ResourceType: topicResource, ResourceName: name, ConfigNames: []string{"retention.ms", "min.insync.replicas", "no.such"}},
			{ResourceType: topicResource, ResourceName: absent},
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "2", ConfigNames: []string{"num.partitions"}},
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "9"},
		}
		resources := ask[*kmsg.DescribeConfigsResponse](t, v, v, req).Resources
		expect(t, "an absent topic", resources[1].ErrorCode, kerr.UnknownTopicOrPartition)
		expect(t, "an absent broker", resources[3].ErrorCode, kerr.InvalidRequest)
		if c := resources[2].Configs; len(c) != 1 || *c[0].Value != "3" {
			t.Errorf("the broker has %+v", c)
		}
		if len(resources[0].Configs) != 2 {
			t.Fatalf("the topic has %+v", resources[0])
		}
		standard, given := resources[0].Configs[0], resources[0].Configs[1]
		switch {
		case *standard.Value != "1" || *given.Value != "1000",
			v == 0 && (!standard.IsDefault || given.IsDefault),
			v >= 1 && (standard.Source != kmsg.ConfigSourceDefaultConfig || len(given.ConfigSynonyms) != 2),
			v >= 3 && (given.ConfigType != kmsg.ConfigTypeLong || given.Documentation == nil):
			t.Errorf("got %+v and %+v", standard, given)
		}
	})
}

func TestAlterConfigs(t *testing.T) {
	eachVersion(t, kmsg.AlterConfigs, func(t *testing.T, v int16, name string) {
		create(t, name, "retention.ms", "1000")
		req := kmsg.NewPtrAlterConfigsRequest()
		configs := []kmsg.AlterConfigsRequestResourceConfig{{Name: "write.caching", Value: new("true")}, {Name: "segment.ms"}}
		req.Resources = []kmsg.AlterConfigsRequestResource{
			{ResourceType: topicResource, ResourceName: name, Configs: configs},
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: name},
		}
		req.ValidateOnly = true
		expect(t, "validating", ask[*kmsg.AlterConfigsResponse](t, v, v, req).Resources[0].ErrorCode, nil)
		expectOverrides(t, v, name, map[string]string{"retention.ms": "1000"})

		req.ValidateOnly = false
		resources := ask[*kmsg.AlterConfigsResponse](t, v, v, req).Resources
		expect(t, "altering", resources[0].ErrorCode, nil)
		expect(t, "a broker", resources[1].ErrorCode, kerr.InvalidRequest)
		expectOverrides(t, v+1, name, map[string]string{"write.caching": "true"})
	})
}

func TestIncrementalAlterConfigs(t *testing.T) {
	type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig
	eachVersion(t, kmsg.IncrementalAlterConfigs, func(t *testing.T, v int16, name string) {
		create(t, name, "retention.ms", "1000", "segment.ms", "2000")
		alter := func(edits ...edit) int16 {
			req := kmsg.NewPtrIncrementalAlterConfigsRequest()
			req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: topicResource, ResourceName: name, Configs: edits}}
			return ask[*kmsg.IncrementalAlterConfigsResponse](t, v, v, req).Resources[0].ErrorCode
		}
		expect(t, "altering", alter(
			edit{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
			edit{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("compact")},
		), nil)
		expect(t, "one bad value", alter(edit{Name: "segment.ms", Value: new("1")}, edit{Name: "retention.ms", Value: new("soon")}), kerr.InvalidConfig)
		expect(t, "no value", alter(edit{Name: "segment.ms"}), kerr.InvalidRequest)
		expectOverrides(t, v+1, name, map[string]string{"segment.ms": "2000", "cleanup.policy": "delete,compact"})
	})
}
