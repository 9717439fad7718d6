package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// fleet is a cluster that begins as broker 1 alone. The others join it.
type fleet struct {
	t       *testing.T
	configs map[int32]broker.Config
	running map[int32]*broker.Node
	client  *kgo.Client
}

func newFleet(t *testing.T, racks ...string) *fleet {
	f := &fleet{t: t, configs: map[int32]broker.Config{}, running: map[int32]*broker.Node{}}
	dir := t.TempDir()
	for i, rack := range racks {
		id := int32(i + 1)
		f.configs[id] = broker.Config{
			ID: id, Dir: brokerDir(dir, id), Rack: rack, Listen: proctest.ReserveAddr(t), Raft: proctest.ReserveAddr(t), Join: f.configs[1].Raft,
		}
	}
	t.Cleanup(func() {
		var stops sync.WaitGroup
		for _, n := range f.running {
			stops.Go(func() { _ = n.Close() })
		}
		stops.Wait()
	})
	f.start(1)
	return f
}

func (f *fleet) start(ids ...int32) {
	f.t.Helper()
	nodes, errs := make([]*broker.Node, len(ids)), make([]error, len(ids))
	var starts sync.WaitGroup
	for i, id := range ids {
		starts.Go(func() { nodes[i], errs[i] = broker.Start(testContext(f.t), f.configs[id]) })
	}
	starts.Wait()
	for i, n := range nodes {
		if n != nil {
			f.running[ids[i]] = n
		}
	}
	must(f.t, errors.Join(errs...))
	f.client = brokertest.Client(f.t, f.addrs(), client.OwnRequests())
}

func (f *fleet) stop(ids ...int32) {
	f.t.Helper()
	for _, id := range ids {
		must(f.t, f.running[id].Close())
		delete(f.running, id)
	}
}

func (f *fleet) addrs() (addrs []string) {
	for _, n := range f.running {
		addrs = append(addrs, n.Addr())
	}
	return addrs
}

// rest waits until nothing moves among so many brokers, and returns the voters.
func (f *fleet) rest(brokers int) (voters []int32) {
	f.t.Helper()
	var layout clustermsg.Layout
	wait.For(f.t, "the balancer to rest", func() bool {
		layout, _ = inspect.Layout(testContext(f.t), f.client)
		return layout.Current && !layout.Balancing && layout.Moving == 0 && len(layout.Brokers) == brokers
	})
	for _, b := range layout.Brokers {
		if b.Voter {
			voters = append(voters, b.ID)
		}
		// Metadata may go to any broker, and a broker catches up before it gives a current layout.
		wait.For(f.t, fmt.Sprintf("broker %d to catch up", b.ID), func() bool {
			if f.running[b.ID] == nil {
				return true
			}
			resp, err := f.client.Broker(int(b.ID)).Request(testContext(f.t), new(clustermsg.LayoutRequest))
			return err == nil && resp.(*clustermsg.Response).Current
		})
	}
	return voters
}

func (f *fleet) partitions(topic string) []kadm.PartitionDetail {
	f.t.Helper()
	topics, err := admin(f.t, f.addrs()).ListTopicsWithInternal(testContext(f.t), topic)
	must(f.t, errors.Join(err, topics.Error()))
	return topics[topic].Partitions.Sorted()
}

// reassign moves partition 0 or, without replicas, cancels its move.
func (f *fleet) reassign(topic string, replicas ...int32) error {
	f.t.Helper()
	var req kadm.AlterPartitionAssignmentsReq
	req.Assign(topic, 0, replicas)
	resp, err := kadm.NewClient(f.client).AlterPartitionAssignments(testContext(f.t), req)
	must(f.t, err)
	return resp.Error()
}

func (f *fleet) awaitReplicaDirs(id int32, topic string, want int) {
	f.t.Helper()
	wait.For(f.t, fmt.Sprintf("broker %d to hold %d replicas of %s", id, want, topic), func() bool {
		return len(brokertest.ReplicaDirs(f.t, f.configs[id].Dir, topic)) == want
	})
}

func TestOneBrokerGrowsIntoAClusterAndLeavesIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "a", "b", "c", "a")
	brokertest.CreateTopic(t, f.addrs(), "orders", 4, nil)
	produce(t, f.addrs(), "orders", "a", "b", "c")
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 7, -1)
	must(t, admin(t, f.addrs()).CommitAllOffsets(testContext(t), "billing", offsets))
	stage := func(value, delayMillis string) {
		t.Helper()
		r := &kgo.Record{Topic: delaymsg.Staging("orders"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: delaymsg.Delay, Value: []byte(delayMillis)}}}
		must(t, brokertest.Client(t, f.addrs()).ProduceSync(testContext(t), r).FirstErr())
	}
	stage("d", "1000")

	f.start(2, 3, 4)
	if voters := f.rest(4); len(voters) != 3 || slices.Contains(voters, 1) == slices.Contains(voters, 4) {
		t.Errorf("the voters are %v, and not one from each rack", voters)
	}
	for _, p := range f.partitions("__consumer_offsets") {
		if len(p.Replicas) != 3 || !slices.Contains(p.Replicas, 2) || !slices.Contains(p.Replicas, 3) {
			t.Errorf("an internal partition is on %v, and not in each rack", p.Replicas)
		}
	}
	for id := range f.running {
		f.awaitReplicaDirs(id, "orders", 1)
		f.awaitReplicaDirs(id, delaymsg.Staging("orders"), 1)
	}
	for _, b := range metadata(t, f.running[4].Addr(), "orders", false).Brokers {
		if b.Rack == nil || *b.Rack != f.configs[b.NodeID].Rack {
			t.Errorf("Metadata has %+v", b)
		}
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
	if voters := f.rest(3); !slices.Equal(voters, []int32{2, 3, 4}) {
		t.Errorf("the voters are %v", voters)
	}
	if _, err := broker.Start(testContext(t), f.configs[1]); !errors.Is(err, broker.ErrDecommissioned) {
		t.Errorf("starting broker 1 again: %v", err)
	}

	// No founder is left, and neither is the broker that these joined through.
	f.stop(2, 3, 4)
	f.start(2, 3, 4)
	stage("e", "1")
	expectValues(t, f.addrs(), "orders", "a", "b", "c", "d", "e")
	committed, err := admin(t, f.addrs()).FetchOffsets(testContext(t), "billing")
	if got, _ := committed.Lookup("orders", 0); err != nil || got.At != 7 {
		t.Errorf("the group's offset is %+v: %v", got, err)
	}
}

func TestReassignCancelAndElect(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "", "", "")
	brokertest.CreateTopic(t, f.addrs(), "orders", 1, nil)
	produce(t, f.addrs(), "orders", "a")
	must(t, f.reassign("orders", 1))
	f.start(2, 3)
	f.rest(3)
	expectReplicas := func(want ...int32) {
		t.Helper()
		if f.rest(3); !slices.Equal(f.partitions("orders")[0].Replicas, want) {
			t.Fatalf("got %+v, want the replicas %v", f.partitions("orders")[0], want)
		}
	}
	expectReplicas(1)

	f.stop(3)
	must(t, f.reassign("orders", 3, 2))
	moves, err := kadm.NewClient(f.client).ListPartitionReassignments(testContext(t), kadm.TopicsSet{"orders": {0: {}}})
	if move := moves["orders"][0]; err != nil || fmt.Sprint(move.Replicas, move.AddingReplicas, move.RemovingReplicas) != "[3 2 1] [3 2] [1]" {
		t.Fatalf("the move is %+v: %v", move, err)
	}
	must(t, f.reassign("orders"))
	expectReplicas(1)
	if err := f.reassign("orders"); !errors.Is(err, kerr.NoReassignmentInProgress) {
		t.Errorf("cancelling again: %v", err)
	}

	// The partition leaves broker 1, and at once comes back to it.
	f.start(3)
	must(t, f.reassign("orders", 3, 2))
	expectReplicas(3, 2)
	must(t, f.reassign("orders", 1, 2, 3))
	expectReplicas(1, 2, 3)
	elected, err := kadm.NewClient(f.client).ElectLeaders(testContext(t), kadm.ElectPreferredReplica, kadm.TopicsSet{"orders": {0: {}}})
	if outcome := elected["orders"][0].Err; err != nil || outcome != nil && outcome != kerr.ElectionNotNeeded {
		t.Fatalf("electing: %v, %v", err, outcome)
	}
	must(t, f.reassign("orders", 1))
	expectReplicas(1)
	f.awaitReplicaDirs(2, "orders", 0)
	produce(t, f.addrs(), "orders", "b")
	expectValues(t, f.addrs(), "orders", "a", "b")
}

func TestRefusedJoins(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "", "")
	for mention, edit := range map[string]func(*broker.Config){
		"needs a Raft address": func(c *broker.Config) { c.Raft = "" },
		"not both":             func(c *broker.Config) { c.Peers = map[int32]string{2: c.Raft} },
		"is not HOST:PORT":     func(c *broker.Config) { c.Join = "nowhere" },
		"printable":            func(c *broker.Config) { c.Rack = "a\n" },
		"255 bytes":            func(c *broker.Config) { c.Rack = strings.Repeat("r", 256) },
		"running broker":       func(c *broker.Config) { c.ID = 1 },
	} {
		cfg := f.configs[2]
		cfg.Dir = t.TempDir()
		edit(&cfg)
		if _, err := broker.Start(testContext(t), cfg); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %q", err, mention)
		}
	}
}
