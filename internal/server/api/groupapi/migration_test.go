package groupapi_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestARunningGroupChangesProtocol(t *testing.T) {
	t.Parallel()
	useShared(t)
	for _, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			t.Parallel()
			topic, group := fresh(), fresh()
			brokertest.CreateTopic(t, shared.Addrs(), topic, 2, nil)
			divide := func(a, b *consumer) {
				t.Helper()
				second, _ := b.await(t, 1)
				first, _ := a.await(t, 1)
				equal(t, "the partitions", fmt.Sprint(slices.Sorted(slices.Values(append(first, second...)))), "[0 1]")
			}
			old := startConsumer(t, shared.Addrs(), group, topic, kgo.Balancers(balancer))
			produce(t, shared.Addrs(), topic, "before")
			old.consume(t, "before")

			upgraded := startConsumer(t, shared.Addrs(), group, topic, kgo.ServerSideBalancer())
			divide(old, upgraded)
			old.Close()
			rolledBack := startConsumer(t, shared.Addrs(), group, topic, kgo.Balancers(balancer))
			divide(upgraded, rolledBack)

			upgraded.Close()
			rolledBack.await(t, 2)
			produce(t, shared.Addrs(), topic, "after")
			rolledBack.consume(t, "after")
		})
	}
}
