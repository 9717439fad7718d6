package node

import (
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/shareapi"
)

// startQueues comes after startGroups, and before any replica is opened.
func (n *Node) startQueues() {
	n.queues = queue.NewManager(queue.Config{Host: n.host, Controller: n.controller, Groups: n.coordinator, Gate: n.gate, Logger: n.logger})
	n.machines[controller.QueuesTopic] = n.queues.Machine
}

func (n *Node) serveQueues(mux *wire.Mux) {
	n.queues.Serve(n.replicas.Partition)
	n.onClose(func() error { n.queues.Close(); return nil })
	shareapi.Register(mux, shareapi.Backend{Queues: n.queues, Image: n.controller.Image, Leader: n.leaderOf})
}
