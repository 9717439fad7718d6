package broker_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func startCluster(t *testing.T, dir string) *broker.Cluster {
	t.Helper()
	cluster, err := broker.StartCluster(testContext(t), broker.ClusterConfig{Dir: dir})
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Close()) })
	return cluster
}

func brokerDir(dir string, id int32) string { return filepath.Join(dir, fmt.Sprint("broker-", id)) }

func admin(t *testing.T, addrs []string) *kadm.Client {
	return kadm.NewClient(brokertest.Client(t, addrs))
}

// metadata returns what one broker says about a topic, with no cache between.
func metadata(t *testing.T, addr, topic string, create bool) *kmsg.MetadataResponse {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	must(t, err)
	defer client.Close()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, create
	resp, err := req.RequestWith(testContext(t), client.SeedBrokers()[0])
	must(t, err)
	return resp
}

func awaitInSync(t *testing.T, addr, topic string, replicas int) {
	t.Helper()
	wait.For(t, "the replicas of "+topic+" to be in sync", func() bool {
		partitions := metadata(t, addr, topic, false).Topics[0].Partitions
		return len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) != replicas })
	})
}

func produce(t *testing.T, addrs []string, topic string, values ...string) {
	t.Helper()
	client := brokertest.Client(t, addrs, kgo.DefaultProduceTopic(topic), kgo.AllowAutoTopicCreation())
	defer client.Close()
	for _, value := range values {
		must(t, client.ProduceSync(testContext(t), kgo.StringRecord(value)).FirstErr())
	}
}

// expectValues reads a topic's first records, in any order of partitions.
func expectValues(t *testing.T, addrs []string, topic string, want ...string) {
	t.Helper()
	client := brokertest.Client(t, addrs, kgo.ConsumeTopics(topic))
	defer client.Close()
	var got []string
	for ctx := testContext(t); len(got) < len(want); {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", topic, got, want)
	}
}
