package node

import "github.com/raftwood/raftwood/internal/cluster/tiering"

// startKeeper comes before the replicas, which ask it whether they may use the object store.
func (n *Node) startKeeper(cfg Config) {
	n.tiering = tiering.Start(tiering.Config{
		Host: n.host, Controller: n.controller, Store: cfg.ObjectStore, Logger: n.logger, Grace: cfg.ObjectGrace,
	})
	n.onClose(n.tiering.Close)
}
