package adminapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func electRequest(kind int8, name string, partitions ...int32) *kmsg.ElectLeadersRequest {
	topics := []kmsg.ElectLeadersRequestTopic{{Topic: name, Partitions: partitions}}
	return &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, Topics: topics, TimeoutMillis: 40_000}
}

func TestElectLeaders(t *testing.T) {
	eachVersion(t, kmsg.ElectLeaders, func(t *testing.T, v int16, name string) {
		create(t, name)
		got := ask[*kmsg.ElectLeadersResponse](t, 0, v, electRequest(0, name, 0, 1)).Topics[0].Partitions
		expect(t, "a partition with its leader", got[0].ErrorCode, kerr.ElectionNotNeeded)
		expect(t, "an absent partition", got[1].ErrorCode, kerr.UnknownTopicOrPartition)
		for _, topic := range ask[*kmsg.ElectLeadersResponse](t, 0, v, &kmsg.ElectLeadersRequest{}).Topics {
			if topic.Topic == name && len(topic.Partitions) > 0 {
				t.Errorf("among all partitions are %+v", topic)
			}
		}
		if v >= 1 {
			expect(t, "an unknown kind", ask[*kmsg.ElectLeadersResponse](t, 0, v, electRequest(2, name, 0)).ErrorCode, kerr.InvalidRequest)
		}
	})
}

func TestElectLeadersWaitsForThePreferredReplica(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	conn := wiretest.Dial(t, cluster.Addrs()[0])
	placed := newTopic("placed", -1, -1)
	placed.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{3, 1, 2}}}
	expect(t, "creating", wiretest.Ask[*kmsg.CreateTopicsResponse](conn, createRequest(placed)).Topics[0].ErrorCode, nil)
	elect := func(kind int8) *kerr.Error {
		return kerr.TypedErrorForCode(wiretest.Ask[*kmsg.ElectLeadersResponse](conn, electRequest(kind, "placed", 0)).Topics[0].Partitions[0].ErrorCode)
	}

	if err := cluster.StopNode(3); err != nil {
		t.Fatal(err)
	}
	wait.For(t, "another leader", func() bool { return elect(0) == kerr.PreferredLeaderNotAvailable && elect(1) == kerr.ElectionNotNeeded })
	if err := cluster.StartNode(t.Context(), 3); err != nil {
		t.Fatal(err)
	}
	var outcome *kerr.Error
	wait.For(t, "broker 3 to catch up", func() bool { outcome = elect(0); return outcome != kerr.PreferredLeaderNotAvailable })
	leader := wiretest.Ask[*kmsg.MetadataResponse](conn, metadataRequest("placed")).Topics[0].Partitions[0].Leader
	if leader != 3 || outcome != nil && outcome != kerr.ElectionNotNeeded {
		t.Fatalf("the election gave %v, and broker %d leads", outcome, leader)
	}
}
