package node

import (
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/backupapi"
	"github.com/raftwood/raftwood/partition"
)

// serveState comes after serveQueues.
func (n *Node) serveState(mux *wire.Mux, cfg Config) {
	n.queues.ServeBackups(func(topicID [16]byte, index int32) (*partition.Partition, error) {
		p, _, err := n.replicas.Restoring(topicID, index)
		return p, err
	})
	backupapi.RegisterState(mux, backupapi.StateBackend{
		Host: n.host, Controller: n.controller, Groups: n.coordinator, Transactions: n.relay.Coordinator, Queues: n.queues,
		HasStore: cfg.ObjectStore != nil,
	})
}

func (n *Node) restoring(topic string) bool {
	t, ok := n.controller.Image().Topic(topic)
	return ok && t.Restoring
}
