package cli

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestGroupCommandsShowTheConsumerProtocol(t *testing.T) {
	t.Parallel()
	addrs := []string{startLoneBroker(t).Addr()}
	brokertest.CreateTopic(t, addrs, "orders", 1, nil)
	member := brokertest.Client(t, addrs, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer(), kgo.DisableAutoCommit())
	if err := member.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}, &kgo.Record{Topic: "orders"}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if err := member.CommitRecords(t.Context(), member.PollRecords(t.Context(), 1).Records()...); err != nil {
		t.Fatal(err)
	}
	worker := &kmsg.ShareGroupHeartbeatRequest{GroupID: "workers", MemberID: "w", SubscribedTopicNames: []string{"orders"}}
	if resp, err := worker.RequestWith(t.Context(), member); err != nil || resp.ErrorCode != 0 {
		t.Fatalf("joining a share group: %+v, %v", resp, err)
	}

	for want, args := range map[string][]string{
		`\AGROUP .*\nbilling +Stable +1 +1\n\z`:                  {"list"},
		`(?s)Assignor +uniform\n.*\norders +0 +1 +2 +1 +\S{20,}`: {"describe", "billing"},
		`it has live members`:                                    {"seek", "billing", "--to", "start"},
	} {
		cmd := exec.CommandContext(t.Context(), "raftwood", append([]string{"group", "-b", addrs[0]}, args...)...)
		if output, err := cmd.CombinedOutput(); !regexp.MustCompile(want).Match(output) {
			t.Errorf("%v gave %v and\n%s", args, err, output)
		}
	}
}
