package node

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/controller"
)

// electionTimeout outlasts the election after a broker has gone silent.
const electionTimeout = 1500 * time.Millisecond

// locate finds the leader of a partition of an internal topic. It waits for an election, since some
// clients give up rather than ask again. Just after such a wait has timed out it does not wait, so
// a request for many groups or transactional ids waits only once.
func (n *Node) locate(topic string, shard int32) (controller.Broker, bool) {
	timeout := n.host.Timeout(electionTimeout, 8)
	if missed := n.electionMissed.Load(); missed != nil && time.Since(*missed) < 2*timeout {
		timeout = 0
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for {
		img, newer := n.controller.Watch()
		t, _ := img.Topic(topic)
		leader, err := n.host.AwaitLeader(ctx, t.Partitions[shard].Group, nil)
		if b, _ := img.Broker(leader.Node); err == nil && b.Host != "" {
			return b, true
		}
		select {
		case <-newer: // it may have the leader's client address
		case <-ctx.Done():
			if timeout > 0 {
				n.electionMissed.Store(new(time.Now()))
			}
			return controller.Broker{}, false
		}
	}
}

// ledElsewhere returns a test of whether another broker leads a shard of a topic.
func (n *Node) ledElsewhere(topic string) func(shard int32) bool {
	return func(shard int32) bool {
		leader, ok := n.locate(topic, shard)
		return ok && leader.ID != n.host.ID()
	}
}
