package node

import (
	"net/http"

	"github.com/raftwood/raftwood/internal/gateway/console"
)

// console returns the handler for every path that package web does not serve itself.
func (n *Node) console() http.Handler {
	c := console.New(console.Config{
		Brokers: []string{n.ports.Addr()}, TLS: n.ports.tls.ClientConfig(), Login: n.ports.guard.Login,
		Vouch: n.vouch, Samples: n.figures.Samples, Logger: n.logger,
	})
	n.onClose(func() error { c.Close(); return nil })
	return c
}
