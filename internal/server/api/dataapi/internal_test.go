package dataapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestInternalTopicsAreDescribedAsEmpty(t *testing.T) {
	t.Parallel()
	for _, name := range []string{controller.GroupsTopic, controller.TransactionsTopic} {
		for asked, want := range map[int64]int64{-2: 0, -1: 0, -3: -1, 1000: -1} {
			tp := &topic{name: name}
			got := wiretest.Ask[*kmsg.ListOffsetsResponse](wiretest.Dial(t, trio.Addrs()[0]), tp.listRequest(asked)).Topics[0].Partitions[0]
			if wantCode(t, name, got.ErrorCode, nil); got.Offset != want {
				t.Errorf("timestamp %d of %s is at offset %d, want %d", asked, name, got.Offset, want)
			}
		}
		req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: []int32{0}}}}
		got := wiretest.Ask[*kmsg.DescribeProducersResponse](wiretest.Dial(t, trio.Addrs()[0]), req).Topics[0].Partitions[0]
		if wantCode(t, name, got.ErrorCode, nil); len(got.ActiveProducers) > 0 {
			t.Errorf("%s has the producers %+v", name, got.ActiveProducers)
		}
	}
}
