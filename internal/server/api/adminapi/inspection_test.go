package adminapi_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func pageRequest(limit int32, names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := kmsg.NewPtrDescribeTopicPartitionsRequest()
	req.ResponsePartitionLimit = limit
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

// readPages follows the cursor to the end, and returns a line for each
// partition and each error.
func readPages(t *testing.T, req *kmsg.DescribeTopicPartitionsRequest) (lines []string) {
	t.Helper()
	for at := int16(0); ; at++ {
		resp := ask[*kmsg.DescribeTopicPartitionsResponse](t, at, 0, req)
		size := 0
		for _, topic := range resp.Topics {
			if err := kerr.TypedErrorForCode(topic.ErrorCode); err != nil {
				lines = append(lines, *topic.Topic+" "+err.Message)
			}
			for _, p := range topic.Partitions {
				size++
				lines = append(lines, fmt.Sprint(*topic.Topic, " ", p.Partition, " led ", slices.Contains(p.Replicas, p.LeaderID)))
			}
		}
		if size > max(int(req.ResponsePartitionLimit), 1) {
			t.Fatalf("a page has %d partitions, over the limit of %d", size, req.ResponsePartitionLimit)
		}
		if resp.NextCursor == nil {
			return lines
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
	}
}

func TestDescribeTopicPartitions(t *testing.T) {
	eachVersion(t, kmsg.DescribeTopicPartitions, func(t *testing.T, _ int16, name string) {
		a, absent, c := name+"a", name+"b", name+"c"
		ask[*kmsg.CreateTopicsResponse](t, 0, 7, createRequest(newTopic(a, 3, 1), newTopic(c, 1, 1)))
		want := []string{a + " 0 led true", a + " 1 led true", a + " 2 led true", absent + " UNKNOWN_TOPIC_OR_PARTITION", c + " 0 led true"}
		for limit := range int32(6) {
			if got := readPages(t, pageRequest(limit, c, a, absent, a)); !slices.Equal(got, want) {
				t.Errorf("in pages of %d, got %q", limit, got)
			}
		}
		if all := readPages(t, pageRequest(10)); !slices.Contains(all, want[2]) || !slices.Contains(all, want[4]) {
			t.Errorf("all topics are %q", all)
		}
		for cursor, want := range map[struct {
			topic     string
			partition int32
		}][]string{{c, 7}: nil, {c, -1}: {c + " INVALID_REQUEST"}, {a, 0}: {c + " INVALID_REQUEST"}} {
			req := pageRequest(10, c)
			req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: cursor.topic, Partition: cursor.partition}
			if got := readPages(t, req); !slices.Equal(got, want) {
				t.Errorf("from %v, got %q", cursor, got)
			}
		}
	})
}

func TestListConfigResources(t *testing.T) {
	eachVersion(t, kmsg.ListConfigResources, func(t *testing.T, v int16, name string) {
		create(t, name)
		alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
		alter.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
		}}
		expect(t, "setting", ask[*kmsg.IncrementalAlterConfigsResponse](t, 0, 1, alter).Resources[0].ErrorCode, nil)
		list := func(kinds ...int8) (names []string, code int16) {
			resp := ask[*kmsg.ListConfigResourcesResponse](t, 0, v, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds})
			for _, r := range resp.ConfigResources {
				names = append(names, fmt.Sprint(kmsg.ConfigResourceType(r.Type), " ", r.Name))
			}
			return names, resp.ErrorCode
		}
		all, code := list()
		expect(t, "listing all", code, nil)
		if v == 0 {
			if len(all) > 0 {
				t.Errorf("the subscriptions to client metrics are %q", all)
			}
			return
		}
		if !slices.Contains(all, "TOPIC "+name) || !slices.Contains(all, "GROUP_CONFIG "+name) || !slices.Contains(all, "BROKER 2") {
			t.Errorf("all resources are %q", all)
		}
		broker := int8(kmsg.ConfigResourceTypeBroker)
		if got, _ := list(broker, broker); !slices.Equal(got, []string{"BROKER 1", "BROKER 2", "BROKER 3"}) {
			t.Errorf("the brokers are %q", got)
		}
		_, code = list(broker, 99)
		expect(t, "an unknown kind", code, kerr.UnsupportedVersion)
	})
}

func TestBrokerSettings(t *testing.T) {
	t.Parallel()
	name := fresh()
	create(t, name)
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "2"},
		{ResourceType: topicResource, ResourceName: name},
	}
	values := map[string]string{}
	for _, r := range ask[*kmsg.DescribeConfigsResponse](t, 1, 4, req).Resources {
		for _, c := range r.Configs {
			values[c.Name] = *c.Value
		}
	}
	for setting, want := range map[string]string{
		"node.id":                          "2",
		"advertised.listeners":             "PLAINTEXT://" + addrs[1],
		"message.max.bytes":                values["max.message.bytes"],
		"log.retention.ms":                 values["retention.ms"],
		"offsets.retention.minutes":        "2147483647",
		"offsets.topic.replication.factor": "3",
		"transaction.max.timeout.ms":       "3600000",
	} {
		if got, ok := values[setting]; !ok || got != want {
			t.Errorf("%s is %q, want %q", setting, got, want)
		}
	}
}

func TestNoACLs(t *testing.T) {
	eachVersion(t, kmsg.DescribeACLs, func(t *testing.T, v int16, _ string) {
		expect(t, "describing", ask[*kmsg.DescribeACLsResponse](t, v, v, kmsg.NewPtrDescribeACLsRequest()).ErrorCode, kerr.SecurityDisabled)
	})
}
