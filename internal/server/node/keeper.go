package node

import (
	"context"
	"sync"

	"github.com/raftwood/raftwood/internal/cluster/tiering"
)

// startKeeper comes before the replicas, which ask it whether they may use the object store.
func (n *Node) startKeeper(cfg Config) {
	n.tiering = tiering.Start(tiering.Config{
		Host: n.host, Controller: n.controller, Store: cfg.ObjectStore, Logger: n.logger, Grace: cfg.ObjectGrace,
	})
	n.onClose(n.tiering.Close)
}

// startSweeper comes after the replicas, whose garbage it removes.
func (n *Node) startSweeper() {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.tiering.Sweep(ctx, n.replicas.Partition) })
	n.onClose(func() error { stop(); running.Wait(); return nil })
}
