// Package brokertest starts real clusters for tests.
package brokertest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/broker/clustertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// waitTimeout is generous, since it only decides how soon a broken test fails.
const waitTimeout = 45 * time.Second

// Start and StartWith are those that users' tests call.
var (
	Start     = clustertest.Start
	StartWith = clustertest.StartWith
)

// Client returns a Kafka client that is closed when t ends.
func Client(t testing.TB, addrs []string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(addrs...), kgo.MetadataMinAge(10 * time.Millisecond)}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// CreateTopic creates a topic with the default number of replicas, and waits
// until all of its partitions can be written.
func CreateTopic(t testing.TB, addrs []string, name string, partitions int32, settings map[string]string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	client := Client(t, addrs)
	defer client.Close()

	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	if created, err := kadm.NewClient(client).CreateTopic(ctx, partitions, -1, configs, name); err != nil {
		t.Fatalf("creating topic %s: %v %s", name, err, created.ErrMessage)
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	wait.For(t, "the leaders of "+name, func() bool {
		resp, err := req.RequestWith(ctx, client)
		return err == nil && resp.Topics[0].ErrorCode == 0 &&
			!slices.ContainsFunc(resp.Topics[0].Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 })
	})
}
