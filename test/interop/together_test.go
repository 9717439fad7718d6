//go:build interop

package interop

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestConfluentConsumersThatStartTogetherAreAssignedOnce(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	brokertest.CreateTopic(t, addrs, "together", 8, nil)
	// Above the default, for a machine that is busy with other tests.
	delay := []kadm.AlterConfig{{Name: "group.initial.rebalance.delay.ms", Value: new("2000")}}
	altered, err := kadm.NewClient(brokertest.Client(t, addrs)).AlterBrokerConfigs(t.Context(), delay)
	must(t, err)
	must(t, altered[0].Err)
	run(t, []string{"PYTHONOPTIMIZE="}, "", confluentPython(t), "testdata/together.py", addrs[0])
}
