package groupapi_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func startIn(t *testing.T, dir string) *broker.Cluster {
	t.Helper()
	cluster, err := broker.StartCluster(t.Context(), broker.ClusterConfig{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.Close() })
	awaitBalance(t, cluster)
	return cluster
}

func TestGroupsOutliveTheirCoordinator(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster := startIn(t, dir)
	brokertest.CreateTopic(t, cluster.Addrs(), "a", 1, nil)

	deleted := locate(t, cluster, "deleted")
	deleted.commit("a", 1)
	deleted.leave(deleted.stabilize(nil))
	resp := ask[*kmsg.DeleteGroupsResponse](t, deleted.addr, 2, &kmsg.DeleteGroupsRequest{Groups: []string{deleted.id}})
	expect(t, "deleting", resp.Groups[0].ErrorCode, nil)

	kept := locate(t, cluster, "kept")
	kept.commit("a", 7)
	old := kept.stabilize(new("i"))
	member := kept.join(new("i"))

	check := func(when string) {
		t.Helper()
		g := locate(t, cluster, kept.id)
		equal(t, "offsets "+when, g.offsets(), "[a/0=7@3:note]")
		expect(t, "a heartbeat "+when, g.heartbeat(member), nil)
		expect(t, "the old self "+when, g.heartbeat(old), kerr.UnknownMemberID)
		sync := g.syncRequest(member)
		sync.GroupAssignment = nil
		equal(t, "the assignment "+when, string(ask[*kmsg.SyncGroupResponse](t, g.addr, 5, sync).MemberAssignment), "mine")
		g = locate(t, cluster, deleted.id)
		equal(t, "the deleted group "+when, g.state()+g.offsets(), "Dead[]")
	}

	produce(t, cluster.Addrs(), "a", "before")
	client := startConsumer(t, cluster.Addrs(), kept.id+neighbour(t, cluster, kept), "a")
	client.consume(t, "before")
	if err := cluster.StopNode(kept.node); err != nil {
		t.Fatal(err)
	}
	check("after a failover")
	produce(t, cluster.Addrs(), "a", "after")
	client.consume(t, "after")
	_, generation := client.GroupMetadata()
	equal(t, "the consumer's generation", generation, 1)
	client.Close()

	if err := cluster.Close(); err != nil {
		t.Fatal(err)
	}
	cluster = startIn(t, dir)
	check("after a restart")
}

// neighbour returns a suffix that gives a new group with g's coordinator.
func neighbour(t *testing.T, cluster *broker.Cluster, g *rawGroup) (suffix string) {
	wait.For(t, "a neighbouring group", func() bool {
		suffix = fresh()
		return locate(t, cluster, g.id+suffix).node == g.node
	})
	return suffix
}

func TestShardsStaySmallOnDisk(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster := startIn(t, dir)
	brokertest.CreateTopic(t, cluster.Addrs(), "a", 2, nil)
	g := locate(t, cluster, "busy")
	g.commit("a", 0)

	// Long metadata makes 3,200 commits weigh as much as half a million plain ones.
	const writers, commitsEach, limit = 32, 100, 6 << 20
	var all errgroup.Group
	for range writers {
		client := brokertest.Client(t, cluster.Addrs())
		all.Go(func() error {
			req, metadata := g.commitRequest("a", 1), strings.Repeat("m", 4096)
			req.Topics[0].Partitions = []kmsg.OffsetCommitRequestTopicPartition{{Metadata: &metadata}, {Partition: 1, Metadata: &metadata}}
			for range commitsEach {
				resp, err := req.RequestWith(t.Context(), client)
				if err == nil {
					err = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
	g = locate(t, cluster, g.id)
	g.commit("a", 9)
	want := g.offsets()

	brokers, _ := filepath.Glob(filepath.Join(dir, "broker-*"))
	equal(t, "data folders", len(brokers), 3)
	for _, folder := range brokers {
		wait.For(t, "the shards in "+folder+" to be small", func() bool {
			size := shardBytes(folder)
			return size > 0 && size < limit
		})
	}
	if err := cluster.Close(); err != nil {
		t.Fatal(err)
	}
	cluster = startIn(t, dir)
	equal(t, "offsets after a restart", locate(t, cluster, g.id).offsets(), want)
}

func shardBytes(folder string) (size int64) {
	// Files come and go during the walk, so errors are passed over.
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(path, controller.GroupsTopic) {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

func TestABrokerWithoutAQuorumSaysThatItsListsArePartial(t *testing.T) {
	t.Parallel()
	cluster := startIn(t, t.TempDir())
	addr := cluster.Addrs()[0]
	awaitCodes := func(want int16) {
		t.Helper()
		wait.For(t, fmt.Sprint("both lists to have code ", want), func() bool {
			return ask[*kmsg.ListGroupsResponse](t, addr, 5, kmsg.NewPtrListGroupsRequest()).ErrorCode == want &&
				ask[*kmsg.ListTransactionsResponse](t, addr, 1, kmsg.NewPtrListTransactionsRequest()).ErrorCode == want
		})
	}
	stop := func(id int32) {
		t.Helper()
		if err := cluster.StopNode(id); err != nil {
			t.Fatal(err)
		}
	}
	stop(3)
	awaitCodes(0)
	stop(2)
	awaitCodes(kerr.CoordinatorLoadInProgress.Code)
	if err := cluster.StartNode(t.Context(), 2); err != nil {
		t.Fatal(err)
	}
	awaitCodes(0)
}
