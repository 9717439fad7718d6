package shareapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// A worker that was away while its group was deleted joins again, which makes a
// new group, and goes on with the session that it had.
func TestASessionFollowsItsGroupIntoANewIncarnation(t *testing.T) {
	t.Parallel()
	f := newFixture(t, brokertest.Start(t))
	f.produce(f.cl, "ab")
	m := f.join()
	m.take("0")
	m.ack(nil, kgo.AckAccept, 0)

	deleted, err := kadm.NewClient(f.cl).DeleteGroup(f.ctx, f.name)
	f.must(err)
	f.must(deleted.Err)
	beat := &kmsg.ShareGroupHeartbeatRequest{GroupID: f.name, MemberID: m.member, SubscribedTopicNames: []string{f.name}}
	f.code("joining", ask[*kmsg.ShareGroupHeartbeatResponse](f, f.cl, beat).ErrorCode, nil)

	m.take("0")
	m.take("1")
	m.ack(nil, kgo.AckAccept, 0, 1)
	if start, _, _ := f.describe(); start != 2 {
		t.Errorf("the new group starts at %d after two records were accepted", start)
	}
}
