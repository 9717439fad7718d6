package groupapi_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// consumer is a real group member that notes what it is given and loses.
type consumer struct {
	*kgo.Client
	mu    sync.Mutex
	owned []int32
	taken int // partitions that it has had to give up
}

func startConsumer(t *testing.T, addrs []string, group, topic string, opts ...kgo.Opt) *consumer {
	c := &consumer{}
	giveUp := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.taken += len(partitions[topic])
		c.owned = slices.DeleteFunc(c.owned, func(p int32) bool { return slices.Contains(partitions[topic], p) })
	}
	c.Client = brokertest.Client(t, addrs, append([]kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(20 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.OnPartitionsRevoked(giveUp), kgo.OnPartitionsLost(giveUp),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.owned = append(c.owned, partitions[topic]...)
		}),
	}, opts...)...)
	return c
}

// await waits until c owns that many partitions, and returns them along with
// the number that it has given up so far.
func (c *consumer) await(t *testing.T, count int) (owned []int32, taken int) {
	t.Helper()
	wait.For(t, fmt.Sprint(count, " partitions"), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		owned, taken = slices.Sorted(slices.Values(c.owned)), c.taken
		return len(owned) == count
	})
	return owned, taken
}

// consume expects exactly these values next, and commits them.
func (c *consumer) consume(t *testing.T, want ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	var got []string
	for len(got) < len(want) && ctx.Err() == nil {
		for record := range c.PollFetches(ctx).RecordsAll() {
			got = append(got, string(record.Value))
		}
	}
	equal(t, "records", fmt.Sprint(got), fmt.Sprint(want))
	if err := c.CommitUncommittedOffsets(ctx); err != nil {
		t.Fatal(err)
	}
}

func produce(t *testing.T, addrs []string, topic, value string) {
	t.Helper()
	client := brokertest.Client(t, addrs)
	defer client.Close()
	if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestConsumersShareATopicAndResume(t *testing.T) {
	t.Parallel()
	useShared(t)
	for name, test := range map[string]struct {
		balancer kgo.GroupBalancer
		givenUp  int
	}{
		"eager":       {kgo.RangeBalancer(), 2},
		"cooperative": {kgo.CooperativeStickyBalancer(), 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addrs, group, topic := shared.Addrs(), fresh(), fresh()
			brokertest.CreateTopic(t, addrs, topic, 2, nil)
			produce(t, addrs, topic, "before")
			first := startConsumer(t, addrs, group, topic, kgo.Balancers(test.balancer))
			first.consume(t, "before")

			second := startConsumer(t, addrs, group, topic, kgo.Balancers(test.balancer))
			seconds, _ := second.await(t, 1)
			firsts, givenUp := first.await(t, 1)
			equal(t, "the two partitions", firsts[0]+seconds[0], 1)
			equal(t, "partitions given up", givenUp, test.givenUp)

			first.Close()
			second.await(t, 2)
			produce(t, addrs, topic, "after")
			second.consume(t, "after")
		})
	}
}

func TestAStaticConsumerRestartsUnnoticed(t *testing.T) {
	t.Parallel()
	useShared(t)
	addrs, group := shared.Addrs(), fresh()
	start := func(instance string) *consumer {
		return startConsumer(t, addrs, group, "a", kgo.InstanceID(instance), kgo.Balancers(kgo.RangeBalancer()))
	}
	leader := start("one")
	leader.await(t, 2)
	follower := start("two")
	follower.await(t, 1)
	before, _ := leader.await(t, 1)
	_, generation := leader.GroupMetadata()

	leader.Close()
	restarted := start("one")
	after, _ := restarted.await(t, 1)
	_, generationAfter := restarted.GroupMetadata()
	_, givenUp := follower.await(t, 1)
	equal(t, "partition", after[0], before[0])
	equal(t, "generation", generationAfter, generation)
	equal(t, "partitions given up by the other", givenUp, 0)
}
