package broker_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// The controller, the internal topics and orders each lose one of two replicas.
func TestOneOfTwoBrokersIsRebuiltFromTheOther(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "", "")
	f.start(2)
	f.rest(2)
	brokertest.CreateTopic(t, f.addrs(), "orders", 2, nil)
	produce(t, f.addrs(), "orders", "a", "b")
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 7, -1)
	must(t, admin(t, f.addrs()).CommitAllOffsets(testContext(t), "billing", offsets))

	rebuild := func(elsewhere bool) {
		f.stop(2)
		cfg := f.configs[2]
		if cfg.Dir = t.TempDir(); elsewhere {
			cfg.Join, cfg.Listen, cfg.Raft = "", proctest.ReserveAddr(t), proctest.ReserveAddr(t)
			cfg.Peers = map[int32]string{1: f.configs[1].Raft, 2: cfg.Raft}
		}
		f.configs[2] = cfg
		f.start(2)
		wait.For(t, "every replica to be re-replicated", func() bool {
			topics, err := kadm.NewClient(f.client).ListTopicsWithInternal(testContext(t))
			whole := errors.Join(err, topics.Error()) == nil
			topics.EachPartition(func(p kadm.PartitionDetail) { whole = whole && len(p.ISR) == 2 })
			return whole
		})
	}
	rebuild(false)
	rebuild(true)

	for index := range int32(2) {
		var req kadm.AlterPartitionAssignmentsReq
		req.Assign("orders", index, []int32{2})
		resp, err := kadm.NewClient(f.client).AlterPartitionAssignments(testContext(t), req)
		must(t, errors.Join(err, resp.Error()))
	}
	_, err := inspect.Decommission(testContext(t), f.client, 1, false)
	must(t, err)
	select {
	case err = <-f.running[1].Failed():
	case <-testContext(t).Done():
	}
	if !errors.Is(err, broker.ErrDecommissioned) {
		t.Fatalf("broker 1 ended with %v", err)
	}
	f.stop(1)
	expectValues(t, f.addrs(), "orders", "a", "b")
	committed, err := admin(t, f.addrs()).FetchOffsets(testContext(t), "billing")
	if got, _ := committed.Lookup("orders", 0); err != nil || got.At != 7 {
		t.Errorf("the group's offset is %+v: %v", got, err)
	}
}
