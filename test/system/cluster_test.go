package system

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

type partitionState = kmsg.MetadataResponseTopicPartition

// cluster is a set of broker processes, and a client to observe them with.
type cluster struct {
	*proctest.Cluster
	t      testing.TB
	client *kgo.Client
}

func startCluster(t testing.TB, size int) *cluster {
	t.Helper()
	return observe(t, proctest.Start(t, size))
}

func observe(t testing.TB, processes *proctest.Cluster) *cluster {
	c := &cluster{Cluster: processes, t: t}
	c.client = c.newClient()
	return c
}

// newClient returns a client that retries quickly, so that timings show the
// brokers' delays and not its own.
func (c *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	byName := kversion.Stable() // the load generator's own requests carry no topic ids
	byName.SetMaxKeyVersion(kmsg.Produce.Int16(), 12)
	byName.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.MaxVersions(byName),
		kgo.SeedBrokers(c.Addrs()...),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
		kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}, opts...)...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return client
}

// requestTopic asks for a topic with a replica of each partition on every broker.
func (c *cluster) requestTopic(topic string, partitions int) {
	c.t.Helper()
	resp, err := kadm.NewClient(c.client).CreateTopic(c.t.Context(), int32(partitions), int16(len(c.IDs())), nil, topic)
	if err != nil {
		c.t.Fatalf("create topic %s: %v %s", topic, err, resp.ErrMessage)
	}
}

func (c *cluster) createTopic(topic string, partitions int) {
	c.t.Helper()
	c.requestTopic(topic, partitions)
	c.await(topic, "its preferred leader and all replicas in sync", balanced)
}

// describe asks a broker, never a cache, for a topic's partitions, in order.
func describe(ctx context.Context, from kmsg.Requestor, topic string) ([]partitionState, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	req.AllowAutoTopicCreation = false
	resp, err := req.RequestWith(ctx, from)
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("describe topic %s: %w", topic, err)
	}
	partitions := resp.Topics[0].Partitions
	slices.SortFunc(partitions, func(a, b partitionState) int { return int(a.Partition - b.Partition) })
	return partitions, nil
}

// await returns the topic's partitions once each of them is as wanted.
func (c *cluster) await(topic, what string, want func(partitionState) bool) []partitionState {
	c.t.Helper()
	var partitions []partitionState
	wait.For(c.t, fmt.Sprintf("every partition of %s to have %s", topic, what), func() bool {
		var err error
		partitions, err = describe(c.t.Context(), c.client, topic)
		return err == nil && all(partitions, want)
	})
	return partitions
}

func all(partitions []partitionState, want func(partitionState) bool) bool {
	return !slices.ContainsFunc(partitions, func(p partitionState) bool { return !want(p) })
}

func led(p partitionState) bool      { return p.Leader >= 0 }
func inSync(p partitionState) bool   { return led(p) && len(p.ISR) == len(p.Replicas) }
func balanced(p partitionState) bool { return inSync(p) && p.Leader == p.Replicas[0] }

func without(id int32) func(partitionState) bool {
	return func(p partitionState) bool { return led(p) && p.Leader != id && !slices.Contains(p.ISR, id) }
}
