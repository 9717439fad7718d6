package adminapi_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestMetadata(t *testing.T) {
	name := fresh()
	id := create(t, name)
	lists := func(resp *kmsg.MetadataResponse) bool {
		return slices.ContainsFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == name })
	}
	eachVersion(t, kmsg.Metadata, func(t *testing.T, v int16, absent string) {
		resp := ask[*kmsg.MetadataResponse](t, v, v, metadataRequest(name, "../x", "__consumer_offsets", name))
		var brokers []string
		for _, b := range resp.Brokers {
			brokers = append(brokers, fmt.Sprintf("%s:%d", b.Host, b.Port))
		}
		if !slices.Equal(brokers, addrs) || len(resp.Topics) != 3 {
			t.Fatalf("got brokers %v and %d topics", brokers, len(resp.Topics))
		}
		expect(t, "a topic", resp.Topics[0].ErrorCode, nil)
		expect(t, "a path", resp.Topics[1].ErrorCode, kerr.InvalidTopicException)
		if p := resp.Topics[0].Partitions; len(p) != 1 || p[0].Leader != p[0].Replicas[0] {
			t.Errorf("partitions: %+v", p)
		}
		if v >= 1 && (resp.ControllerID < 1 || resp.Topics[0].IsInternal || !resp.Topics[2].IsInternal) {
			t.Errorf("controller or internal flags: %+v", resp)
		}
		if v >= 2 && *resp.ClusterID == "" || v >= 10 && resp.Topics[0].TopicID != id {
			t.Errorf("cluster or topic id: %+v", resp)
		}

		if got := lists(ask[*kmsg.MetadataResponse](t, v, v, metadataRequest())); got != (v == 0) {
			t.Errorf("an empty list returned all topics: %v", got)
		}
		if !lists(ask[*kmsg.MetadataResponse](t, v, v, kmsg.NewPtrMetadataRequest())) {
			t.Error("a null list did not return all topics")
		}
		if v >= 4 {
			expect(t, "an absent topic", ask[*kmsg.MetadataResponse](t, v, v, metadataRequest(absent)).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
		}
		if v >= 10 {
			req := metadataRequest()
			req.Topics = []kmsg.MetadataRequestTopic{{TopicID: id}, {TopicID: [16]byte{1}}}
			resp := ask[*kmsg.MetadataResponse](t, v, v, req)
			expect(t, "an unknown id", resp.Topics[1].ErrorCode, kerr.UnknownTopicID)
			if *resp.Topics[0].Topic != name {
				t.Errorf("the id found %s", *resp.Topics[0].Topic)
			}
		}
	})
}

func TestTopicsAreCreatedOnFirstUse(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{3, 12} {
		name := fresh()
		req := metadataRequest(name, "__raftwood_reserved")
		req.AllowAutoTopicCreation = true
		resp := ask[*kmsg.MetadataResponse](t, version, version, req)
		expect(t, "a reserved name", resp.Topics[1].ErrorCode, kerr.InvalidTopicException)
		wait.For(t, "the topic", func() bool { return describe(t, 1, name).ErrorCode == 0 })
		if p := describe(t, 1, name).Partitions; len(p) != 3 || len(p[0].Replicas) != 3 {
			t.Errorf("partitions: %+v", p)
		}
	}
}

func TestDescribeCluster(t *testing.T) {
	eachVersion(t, kmsg.DescribeCluster, func(t *testing.T, v int16, _ string) {
		req := kmsg.NewPtrDescribeClusterRequest()
		resp := ask[*kmsg.DescribeClusterResponse](t, v, v, req)
		metadata := ask[*kmsg.MetadataResponse](t, v+1, 12, metadataRequest())
		if resp.ErrorCode != 0 || len(resp.Brokers) != 3 || resp.ClusterID != *metadata.ClusterID || resp.ControllerID != metadata.ControllerID {
			t.Errorf("got %+v", resp)
		}
		if req.EndpointType = 2; v >= 1 {
			expect(t, "controller endpoints", ask[*kmsg.DescribeClusterResponse](t, v, v, req).ErrorCode, kerr.MismatchedEndpointType)
		}
	})
}

// Some producers only ever ask for all topics.
func TestAStagingTopicIsListedForEveryClient(t *testing.T) {
	t.Parallel()
	name := fresh()
	create(t, name)
	staging := delaymsg.Staging(name)
	wait.For(t, "the staging topic", func() bool { return describe(t, 1, staging).ErrorCode == 0 })
	for version, internal := range map[int16]bool{8: false, 9: true, 12: true} {
		all := ask[*kmsg.MetadataResponse](t, 1, version, kmsg.NewPtrMetadataRequest()).Topics
		at := slices.IndexFunc(all, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == staging })
		if at < 0 || all[at].IsInternal != internal {
			t.Errorf("version %d lists it at %d, or with the wrong flag", version, at)
		}
	}
}
