package node

import (
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/adminapi"
	"github.com/raftwood/raftwood/internal/server/recovery"
)

// serveOperators opens the client port to those who ask why the broker waits for the
// controller, or recover it. They log in as the users that this broker has stored.
func (n *Node) serveOperators(cfg Config) (adminapi.Backend, error) {
	backend := adminapi.Backend{
		Controller: n.controller, Host: n.host, Protocol: n.protocol(),
		Recoverer: recovery.Serve(n.host, n.controller, n.logger, cfg.BeforeRecoveryStep),
	}
	mux := wire.NewMux()
	adminapi.RegisterWaiting(mux, backend, controller.Broker{ID: cfg.ID, Host: n.ports.host, Port: int32(n.ports.port), Rack: cfg.Rack})
	if err := n.guard(mux); err != nil {
		return backend, err
	}
	n.server = wire.ServeEarly(n.ports.kafka, mux, clustermsg.OperatorClient, n.logger)
	n.onClose(n.server.Close)
	return backend, nil
}
