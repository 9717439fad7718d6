package shareapi_test

import (
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAListOfQueuesSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, brokertest.Start(t))
	f.createOn(3, "lone")
	f.heartbeat(f.cl, 0, "lone")
	f.must(f.cluster.StopNode(3))
	cl := f.client()
	wait.For(t, "a queue without a count", func() bool {
		queues, err := admin.Wrap(cl).Queues(f.ctx)
		if err == nil {
			t.Fatalf("%+v passed for complete with a partition offline", queues)
		}
		return inspect.IsIncomplete(err) && len(queues) == 1 && queues[0].Waiting == nil
	})

	f.must(f.cluster.StopNode(2))
	wait.For(t, "the queue to be unlisted", func() bool {
		queues, err := admin.Wrap(cl).Queues(f.ctx)
		if err == nil {
			t.Fatalf("%+v passed for complete with two brokers down", queues)
		}
		return inspect.IsIncomplete(err) && len(queues) == 0
	})
}
