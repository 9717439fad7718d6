package node

import (
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/server/metrics"
	"github.com/raftwood/raftwood/internal/server/web"
)

// monitoring is what the node shows of itself.
type monitoring struct {
	meter    *metrics.Meter
	figures  *metrics.Broker
	stopping atomic.Bool
}

// HTTPPortError means that the HTTP port could not be bound.
type HTTPPortError struct{ error }

func (e HTTPPortError) Unwrap() error { return e.error }

// HTTPConfig describes an HTTP port. The fields are as in broker.Config.
type HTTPConfig struct {
	Listen         string
	Names, Origins []string
	API            string
	Logger         *slog.Logger
}

// OpenHTTP opens an HTTP port for Config.Web, or returns nil if cfg has no address.
// Requests may also name the hosts of that address and of these ports.
func (p *Ports) OpenHTTP(cfg HTTPConfig) (*web.Server, error) {
	listen := cfg.Listen
	if listen == "" {
		return nil, nil
	}
	host, _, err := net.SplitHostPort(listen)
	if err != nil {
		return nil, fmt.Errorf("HTTP address %q is not HOST:PORT", listen)
	}
	if err := p.guard.CheckHTTP(listen); err != nil {
		return nil, err
	}
	refuseAPI, err := p.apiRule(cfg.API)
	if err != nil {
		return nil, err
	}
	l, err := bind("HTTP", listen)
	if err != nil {
		return nil, HTTPPortError{err}
	}
	return web.Serve(l, web.Config{
		Names: append([]string{host, p.host}, cfg.Names...), Origins: cfg.Origins, RefuseAPI: refuseAPI, TLS: p.tls.HTTPConfig(), Logger: cfg.Logger,
	})
}

// attach puts the node on an HTTP port, once it serves clients.
func (n *Node) attach(server *web.Server) {
	if server == nil {
		return
	}
	api := n.api()
	detach := server.Attach(web.Broker{
		ID: n.host.ID(), Ready: n.ready, CaughtUp: n.figures.CaughtUp,
		Admit: n.admitHTTP(access.Describe, "describe"), AdmitAdmin: n.admitHTTP(access.Alter, "alter"),
		Metrics: n.figures.Registry(), Console: n.console(), API: api,
	})
	n.onClose(func() error { api.Close(); detach(); return nil })
}

// ready reports whether clients should be sent to a node that has started.
func (n *Node) ready() bool {
	// The second clause keeps an election of the controller from making every broker unready.
	inTouch := n.controller.HasLeader() || len(n.controller.LiveBrokers()) > len(n.controller.Image().Brokers())/2
	return inTouch && !n.stopping.Load() && !n.host.DiskFull()
}
