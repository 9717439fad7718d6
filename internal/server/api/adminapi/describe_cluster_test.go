package adminapi_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestAMisroutedClientIsToldToBootstrapAgain(t *testing.T) {
	t.Parallel()
	cluster := ask[*kmsg.MetadataResponse](t, 0, 13, metadataRequest()).ClusterID
	for _, c := range []struct {
		cluster *string
		node    int32
		want    *kerr.Error
	}{
		{nil, -1, nil}, {cluster, 1, nil}, {cluster, 2, kerr.RebootstrapRequired}, {new("other"), 1, kerr.RebootstrapRequired},
		{cluster, -1, kerr.InvalidRequest}, {nil, 1, kerr.InvalidRequest},
	} {
		resp := wiretest.Ask[*kmsg.ApiVersionsResponse](wiretest.Dial(t, addrs[0]), &kmsg.ApiVersionsRequest{Version: 5, ClusterID: c.cluster, NodeID: c.node})
		expect(t, fmt.Sprint("broker ", c.node), resp.ErrorCode, c.want)
	}
}

func TestABrokerThatIsDownIsListedAsFenced(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	if err := cluster.StopNode(3); err != nil {
		t.Fatal(err)
	}
	conn := wiretest.Dial(t, cluster.Addrs()[0])
	fenced := func(include bool) string {
		listed := map[int32]bool{}
		for _, b := range wiretest.Ask[*kmsg.DescribeClusterResponse](conn, &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1, IncludeFencedBrokers: include}).Brokers {
			listed[b.NodeID] = b.IsFenced
		}
		return fmt.Sprint(listed)
	}
	wait.For(t, "the live brokers alone", func() bool { return fenced(false) == "map[1:false 2:false]" })
	wait.For(t, "the fenced broker too", func() bool { return fenced(true) == "map[1:false 2:false 3:true]" })
}
