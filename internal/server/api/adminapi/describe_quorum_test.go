package adminapi_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestDescribeQuorumShowsWhoLags(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 4})
	req := &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}
	type replica = kmsg.DescribeQuorumResponseTopicPartitionReplicaState
	var resp *kmsg.DescribeQuorumResponse
	var quorum kmsg.DescribeQuorumResponseTopicPartition
	lagging := func(conn *wiretest.Conn) []replica {
		resp = wiretest.Ask[*kmsg.DescribeQuorumResponse](conn, req)
		quorum = resp.Topics[0].Partitions[0]
		return slices.DeleteFunc(slices.Concat(quorum.CurrentVoters, quorum.Observers), func(r replica) bool {
			return r.LogEndOffset == quorum.HighWatermark && r.LastCaughtUpTimestamp > 0 && r.LastFetchTimestamp > 0 && r.ReplicaDirectoryID != [16]byte{}
		})
	}
	for _, addr := range cluster.Addrs() {
		conn := wiretest.Dial(t, addr)
		wait.For(t, "three voters and an observer, all caught up", func() bool {
			return len(lagging(conn)) == 0 && len(quorum.CurrentVoters) == 3 && len(quorum.Observers) == 1
		})
	}
	if len(resp.Nodes) != 3 || resp.Nodes[0].Listeners[0].Port == 0 || !slices.ContainsFunc(quorum.CurrentVoters, func(r replica) bool { return r.ReplicaID == quorum.LeaderID }) {
		t.Fatalf("got %+v", resp)
	}

	before, observer, stopped := quorum, quorum.Observers[0].ReplicaID, time.Now().UnixMilli()
	if err := cluster.StopNode(observer); err != nil {
		t.Fatal(err)
	}
	addr := cluster.Addrs()[before.LeaderID-1]
	brokertest.CreateTopic(t, []string{addr}, "news", 1, nil)
	created, conn := time.Now().UnixMilli(), wiretest.Dial(t, addr)
	var behind []replica
	wait.For(t, "one replica behind", func() bool {
		behind = lagging(conn)
		return len(behind) == 1 && behind[0].LastFetchTimestamp == -1
	})
	got := behind[0]
	known := got.LogEndOffset >= before.HighWatermark && got.LastCaughtUpTimestamp >= stopped && got.LastCaughtUpTimestamp <= created
	if got.ReplicaID != observer || got.LogEndOffset >= quorum.HighWatermark || !known && quorum.LeaderEpoch == before.LeaderEpoch {
		t.Fatalf("got %+v\nafter %+v", quorum, before)
	}

	req.Topics[0].Topic = "news"
	lagging(conn)
	expect(t, "another topic", quorum.ErrorCode, kerr.UnknownTopicOrPartition)
}
