package node

import (
	"sync/atomic"
	"time"
)

// electionPatience outlasts the election after a broker has gone silent.
const electionPatience = 1500 * time.Millisecond

// coordinators is what the node remembers of its searches for coordinators.
type coordinators struct {
	// electionMissed is when a wait for one last ran out.
	electionMissed atomic.Pointer[time.Time]
}

// locate finds the leader of a partition of an internal topic. It waits out an
// election, since some clients give up rather than ask again. Once that has
// been in vain it does not, so a request for many groups or ids waits once.
func (n *Node) locate(topic string, shard int32) (node int32, host string, port int32, ok bool) {
	node, host, port, ok = n.shardLeader(topic, shard)
	patience := n.host.Timeout(electionPatience, 8)
	if missed := n.electionMissed.Load(); ok || missed != nil && time.Since(*missed) < 2*patience {
		return node, host, port, ok
	}
	for began := time.Now(); !ok && time.Since(began) < patience; {
		time.Sleep(electionPatience / 100)
		node, host, port, ok = n.shardLeader(topic, shard)
	}
	if !ok {
		n.electionMissed.Store(new(time.Now()))
	}
	return node, host, port, ok
}

func (n *Node) shardLeader(topic string, shard int32) (node int32, host string, port int32, ok bool) {
	img := n.controller.Image()
	t, _ := img.Topic(topic)
	leader, ok := n.host.Leader(t.Partitions[shard].Group)
	if !ok {
		return -1, "", -1, false
	}
	b, _ := img.Broker(leader.Node)
	return b.ID, b.Host, b.Port, b.Host != ""
}

// ledElsewhere returns a test of whether another broker leads a shard of a topic.
func (n *Node) ledElsewhere(topic string) func(shard int32) bool {
	return func(shard int32) bool {
		node, _, _, ok := n.locate(topic, shard)
		return ok && node != n.host.ID()
	}
}
