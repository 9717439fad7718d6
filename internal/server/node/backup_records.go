package node

import (
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/backupapi"
)

func (n *Node) serveBackups(mux *wire.Mux) {
	backupapi.Register(mux, backupapi.Backend{
		Serving: n.replicas.Serving, Restoring: n.replicas.Restoring, FeatureLevel: n.host.FeatureLevel, SyncMetadata: n.controller.Sync,
	})
}
