package release

import (
	"errors"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func (c *cluster) join() {
	id := int32(len(c.nodes) + 1)
	n, err := node.Start(c.ctx, c.config(id), c.bind(id))
	must(c.t, err)
	c.nodes = append(c.nodes, n)
}

// writeJoin adds a broker, and waits until replicas have moved to it.
func (c *cluster) writeJoin(want *contents) {
	c.join()
	want.Brokers++
	c.awaitRest(want)
}

// writeRemoval adds a broker only to decommission it.
func (c *cluster) writeRemoval(want *contents) {
	c.join()
	id := int32(len(c.nodes))
	c.askCluster(&clustermsg.DecommissionRequest{Broker: &id})
	want.Removed = append(want.Removed, id)
	c.awaitRest(want)
	must(c.t, errors.Join(c.nodes[id-1].Halt(), os.RemoveAll(brokerDir(c.dir, id))))
	c.nodes = c.nodes[:id-1]
}

func (c *cluster) askCluster(req kmsg.Request) (resp *clustermsg.Response) {
	must(c.t, client.Retry(c.ctx, client.Transient, func() error {
		answer, err := c.own.SeedBrokers()[0].Request(c.ctx, req)
		if err != nil {
			return err
		}
		resp = answer.(*clustermsg.Response)
		return kerr.ErrorForCode(resp.ErrorCode)
	}))
	return resp
}

// awaitRest waits until nothing moves, and each of the stated brokers has replicas.
func (c *cluster) awaitRest(want *contents) {
	var layout clustermsg.Layout
	wait.For(c.t, fmt.Sprintf("%d brokers at rest", want.Brokers), func() bool {
		layout = c.askCluster(new(clustermsg.LayoutRequest)).Layout
		return layout.Current && !layout.Balancing && layout.Moving == 0 && len(layout.Brokers) == int(want.Brokers)
	})
	same(c.t, "the removed brokers", layout.Removed, want.Removed)
	for i, b := range layout.Brokers {
		if b.ID != int32(i+1) || b.Replicas == 0 || b.Draining {
			c.t.Errorf("broker %d is %+v", i+1, b)
		}
	}
}
