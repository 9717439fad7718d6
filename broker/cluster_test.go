package broker_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

func producerID(t *testing.T, addr string) int64 {
	t.Helper()
	resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(testContext(t), brokertest.Client(t, []string{addr}).SeedBrokers()[0])
	must(t, err)
	must(t, kerr.ErrorForCode(resp.ErrorCode))
	return resp.ProducerID
}

func TestARestartOnOtherPortsKeepsEverything(t *testing.T) {
	t.Parallel()
	dir, ids := t.TempDir(), map[int64]bool{}
	takeIDs := func(addrs []string) {
		for _, addr := range slices.Repeat(addrs, 2) {
			ids[producerID(t, addr)] = true
		}
	}
	first := startCluster(t, dir)
	brokertest.CreateTopic(t, first.Addrs(), "orders", 2, map[string]string{"retention.ms": "-1"})
	produce(t, first.Addrs(), "orders", "a", "b")
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 1, 7, -1)
	must(t, admin(t, first.Addrs()).CommitAllOffsets(testContext(t), "billing", offsets))
	takeIDs(first.Addrs())
	before := metadata(t, first.Addrs()[0], "orders", false)
	must(t, first.Close())

	addrs := startCluster(t, dir).Addrs()
	after := metadata(t, addrs[2], "orders", false)
	if *after.ClusterID != *before.ClusterID || after.Topics[0].TopicID != before.Topics[0].TopicID {
		t.Errorf("ids changed from %+v to %+v", before, after)
	}
	produce(t, addrs, "orders", "c")
	expectValues(t, addrs, "orders", "a", "b", "c")

	committed, err := admin(t, addrs).FetchOffsets(testContext(t), "billing")
	must(t, err)
	if offset, _ := committed.Lookup("orders", 1); offset.At != 7 {
		t.Errorf("the committed offset is %+v", offset)
	}
	configs, err := admin(t, addrs).DescribeTopicConfigs(testContext(t), "orders")
	must(t, err)
	if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "-1" }) {
		t.Error("the setting is gone")
	}
	if takeIDs(addrs); len(ids) != 12 {
		t.Errorf("12 producers got the ids %v", ids)
	}
}

func TestAStoppedBrokerCatchesUpWithCreatesAndDeletes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster := startCluster(t, dir)
	addrs := cluster.Addrs()
	for _, name := range []string{"deleted", "reborn"} {
		brokertest.CreateTopic(t, addrs, name, 1, nil)
		produce(t, addrs, name, "old")
		awaitInSync(t, addrs[0], name, 3)
	}

	must(t, cluster.StopNode(1)) // the controller's leader
	deleted, err := admin(t, addrs[1:]).DeleteTopics(testContext(t), "deleted", "reborn")
	must(t, err)
	must(t, deleted.Error())
	brokertest.CreateTopic(t, addrs[1:], "reborn", 3, nil)
	produce(t, addrs[1:], "reborn", "new")
	wait.For(t, "a running broker to delete its replica", func() bool { return len(brokertest.ReplicaDirs(t, brokerDir(dir, 2), "deleted")) == 0 })
	if len(brokertest.ReplicaDirs(t, brokerDir(dir, 1), "deleted")) != 1 {
		t.Fatal("the stopped broker has no replica to delete")
	}

	must(t, cluster.StartNode(testContext(t), 1))
	if code := metadata(t, addrs[0], "deleted", false).Topics[0].ErrorCode; code != kerr.UnknownTopicOrPartition.Code {
		t.Errorf("the deleted topic has error %d", code)
	}
	awaitInSync(t, addrs[0], "reborn", 3)
	wait.For(t, "the old replicas to go", func() bool {
		return len(brokertest.ReplicaDirs(t, brokerDir(dir, 1), "deleted")) == 0 && len(brokertest.ReplicaDirs(t, brokerDir(dir, 1), "reborn")) == 3
	})
	expectValues(t, addrs, "reborn", "new")
}

func TestLeadershipSplitsEvenlyAndReturns(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t, t.TempDir())
	addrs := cluster.Addrs()
	brokertest.CreateTopic(t, addrs, "orders", 6, nil)
	awaitLeaders := func(want map[int32]int) {
		t.Helper()
		wait.For(t, fmt.Sprint("the leaders to be ", want), func() bool {
			leads := map[int32]int{}
			for _, p := range metadata(t, addrs[0], "orders", false).Topics[0].Partitions {
				leads[p.Leader]++
			}
			return maps.Equal(leads, want)
		})
	}
	awaitLeaders(map[int32]int{1: 2, 2: 2, 3: 2})
	awaitInSync(t, addrs[0], "orders", 3)

	must(t, cluster.StopNode(2))
	awaitLeaders(map[int32]int{1: 3, 3: 3})
	wait.For(t, "the stopped broker to be unlisted", func() bool {
		resp := metadata(t, addrs[0], "orders", false)
		return len(resp.Brokers) == 2 && slices.Equal(resp.Topics[0].Partitions[0].OfflineReplicas, []int32{2})
	})

	must(t, cluster.StartNode(testContext(t), 2))
	awaitLeaders(map[int32]int{1: 2, 2: 2, 3: 2})
}

func TestABrokerThatLostItsFolderIsReplicatedAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster := startCluster(t, dir)
	addrs := cluster.Addrs()
	// Broker 1 is the preferred leader, and so serves the reads once it is re-replicated.
	brokertest.CreateTopic(t, addrs, "orders", 1, nil)
	produce(t, addrs, "orders", "a", "b")

	must(t, cluster.StopNode(1))
	must(t, os.RemoveAll(brokerDir(dir, 1)))
	must(t, cluster.StartNode(testContext(t), 1))
	wait.For(t, "broker 1 to lead again", func() bool { return metadata(t, addrs[1], "orders", false).Topics[0].Partitions[0].Leader == 1 })
	expectValues(t, addrs, "orders", "a", "b")
	brokertest.CreateTopic(t, addrs, "later", 3, nil)
	awaitInSync(t, addrs[0], "later", 3)
}

func TestABrokerWithoutAMajorityStillAnswers(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t, t.TempDir())
	addrs := cluster.Addrs()
	client := brokertest.Client(t, addrs[2:], kgo.DefaultProduceTopic("local"), kgo.DisableIdempotentWrite())
	create := func(name string, timeoutMillis int32) error {
		req := kmsg.NewPtrCreateTopicsRequest()
		req.TimeoutMillis = timeoutMillis
		req.Topics = []kmsg.CreateTopicsRequestTopic{{
			Topic: name, NumPartitions: -1, ReplicationFactor: -1,
			ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{3}}},
		}}
		resp, err := req.RequestWith(testContext(t), client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	must(t, create("local", 30_000))
	must(t, cluster.StopNode(1))
	must(t, cluster.StopNode(2))

	must(t, client.ProduceSync(testContext(t), kgo.StringRecord("a")).FirstErr())
	wait.For(t, "broker 3 to be the controller", func() bool { return metadata(t, addrs[2], "local", false).ControllerID == 3 })
	if code := metadata(t, addrs[2], "absent", true).Topics[0].ErrorCode; code != kerr.LeaderNotAvailable.Code {
		t.Errorf("a topic that cannot be created yet has error %d", code)
	}
	if err := create("refused", 50); err != kerr.RequestTimedOut {
		t.Errorf("creating a topic gave %v", err)
	}

	var both errgroup.Group
	both.Go(func() error { return create("patient", 30_000) })
	both.Go(func() error { return cluster.StartNode(t.Context(), 2) })
	must(t, both.Wait())
}

func TestClusterMistakesNameTheirCause(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster, err := broker.StartCluster(testContext(t), broker.ClusterConfig{Dir: dir, Size: 1})
	must(t, err)
	start := func(cfg broker.ClusterConfig) error {
		other, err := broker.StartCluster(testContext(t), cfg)
		if err == nil {
			must(t, other.Close())
		}
		return err
	}
	expect := func(err error, cause string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	expect(start(broker.ClusterConfig{}), "no data folder")
	expect(start(broker.ClusterConfig{Dir: dir, Size: 16}), "1 to 15 brokers")
	expect(start(broker.ClusterConfig{Dir: dir, Size: 2, Listen: cluster.Addrs()}), "2 listen addresses")
	expect(start(broker.ClusterConfig{Dir: dir, Listen: []string{"127.0.0.1:0", cluster.Addrs()[0]}}), "already in use")
	expect(start(broker.ClusterConfig{Dir: dir, Size: 1}), "in use by another process")
	expect(cluster.StopNode(2), "brokers 1 to 1")
	expect(cluster.StartNode(testContext(t), 1), "already running")
	must(t, cluster.Close())
	expect(cluster.StartNode(testContext(t), 1), "closed")
	expect(start(broker.ClusterConfig{Dir: dir}), "another cluster")
}
