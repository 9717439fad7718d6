package dataapi_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestFollowerNamesTheLeader(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, trio, 1, nil)
	follower := tp.at(trio, tp.replicas[1])
	want := func() string {
		return fmt.Sprintf("%d in epoch %d, %[1]d at %[3]s", tp.replicas[0], tp.end().LeaderEpoch, tp.addr)
	}
	const hint = "%d in epoch %d, %d at %s:%d"
	wait.For(t, "a hint in Produce", func() bool {
		resp := wiretest.Ask[*kmsg.ProduceResponse](follower.conn, follower.produceRequest(0, plain(t, "astray")))
		p := resp.Topics[0].Partitions[0]
		return p.ErrorCode == kerr.NotLeaderForPartition.Code && len(resp.Brokers) == 1 && want() ==
			fmt.Sprintf(hint, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch, resp.Brokers[0].NodeID, resp.Brokers[0].Host, resp.Brokers[0].Port)
	})
	wait.For(t, "a hint in Fetch", func() bool {
		req := follower.fetchRequest(0)
		req.Version = 16
		resp := wiretest.Ask[*kmsg.FetchResponse](follower.conn, req)
		p := resp.Topics[0].Partitions[0]
		return p.ErrorCode == kerr.NotLeaderForPartition.Code && len(resp.Brokers) == 1 && want() ==
			fmt.Sprintf(hint, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch, resp.Brokers[0].NodeID, resp.Brokers[0].Host, resp.Brokers[0].Port)
	})
}

func TestTopicIDDoesNotReachANamesake(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	if _, err := kadm.NewClient(brokertest.Client(t, lone.Addrs())).DeleteTopic(t.Context(), tp.name); err != nil {
		t.Fatal(err)
	}
	brokertest.CreateTopic(t, lone.Addrs(), tp.name, 1, nil)
	produce, fetch := tp.produceRequest(0, plain(t, "stale")), tp.fetchRequest(0)
	produce.Version, fetch.Version = 13, 13
	wantCode(t, "produce", tp.produce(produce).ErrorCode, kerr.UnknownTopicID)
	wantCode(t, "fetch", tp.fetch(fetch)[0].ErrorCode, kerr.UnknownTopicID)
	wantValues(t, tp.read(0))
}
