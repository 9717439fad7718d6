package node

import (
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/adminapi"
	"github.com/raftwood/raftwood/internal/server/recovery"
)

// serveOperators opens the client port to those who ask why the broker waits for the
// controller, or recover it. They log in as the users that this broker has stored.
func (n *Node) serveOperators(cfg Config) (adminapi.Backend, error) {
	backend := adminapi.Backend{
		Controller: n.controller, Host: n.host, Protocols: n.protocols(),
		Recoverer: recovery.Serve(n.host, n.controller, n.logger, cfg.BeforeRecoveryStep),
	}
	mux := wire.NewMux()
	adminapi.RegisterWaiting(mux, backend, n.registration(cfg))
	if err := n.guard(mux); err != nil {
		return backend, err
	}
	var named []wire.Listener
	for _, c := range n.ports.named {
		named = append(named, c.forServer())
	}
	n.server = wire.ServeEarly(n.ports.forServer(), named, mux, clustermsg.OperatorClient, n.logger)
	n.onClose(n.server.Close)
	return backend, nil
}
