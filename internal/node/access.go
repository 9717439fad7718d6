package node

import (
	"context"
	"fmt"
	"sync"

	"github.com/raftwood/raftwood/internal/access"
	"github.com/raftwood/raftwood/internal/api/accessapi"
	"github.com/raftwood/raftwood/internal/api/rules"
	"github.com/raftwood/raftwood/internal/clustermsg"
	"github.com/raftwood/raftwood/internal/wire"
)

func (cfg Config) checkAdminPassword() error {
	if err := access.CheckPassword(cfg.AdminPassword); cfg.AdminPassword != "" && err != nil {
		return fmt.Errorf("the password of %s: %w", access.Admin, err)
	}
	return nil
}

// startGate comes once the image is up to date.
func (n *Node) startGate(adminPassword string) {
	policy := func() *access.Policy { return n.controller.Image().Policy() }
	n.gate = access.NewGate(access.Config{Required: n.ports.Guard().Login, AdminPassword: adminPassword, Policy: policy, Logger: n.logger})
	switch p := policy(); {
	case !n.gate.Required() && len(p.ACLs) > 0:
		n.logger.Warn("the cluster has ACLs, but authentication is off on this broker, so only their denials bind")
	case n.gate.Required() && len(p.ACLs) == 0 && adminPassword == "":
		n.logger.Warn("there are no ACLs and admin has no password, so only a client with admin's certificate can do anything")
	}
	if err := policy().Flaws(); err != nil {
		n.logger.Warn("some ACLs should be replaced", "cause", err)
	}
}

// vouch is the console's way to have its requests judged by a browser's address.
func (n *Node) vouch(user, host string) (string, error) {
	return n.gate.Voucher(access.Identify(user, host), n.controller.Image().FeatureLevel())
}

// protocol is Kafka's name for what the client port asks of clients.
func (n *Node) protocol() string {
	guard, name := n.ports.Guard(), "PLAINTEXT"
	if guard.TLS.Cert != "" {
		name = "SSL"
	}
	if guard.Login && !guard.TLS.Mutual {
		name = "SASL_" + name
	}
	return name
}

func (n *Node) transactionalProducerID(ctx context.Context, transactionalID string) (int64, error) {
	serial, err := n.controller.NextProducerID(ctx)
	return n.gate.TransactionalProducerID(serial, transactionalID), err
}

// serveClients puts the handlers in mux behind the gate, and opens the client port.
func (n *Node) serveClients(mux *wire.Mux) error {
	accessapi.Register(mux, accessapi.Backend{Controller: n.controller, Gate: n.gate})
	supported, err := n.host.SupportedLevel(context.Background(), n.host.ID())
	if err != nil {
		return err
	}
	mux.RisingFeature(clustermsg.LevelFeature, int16(supported), func() int16 { return int16(n.controller.Image().FeatureLevel()) })
	if err := mux.Guard(n.gate, rules.Table()); err != nil {
		return err
	}
	n.server = wire.Serve(n.ports.kafka, mux, n.logger)
	n.onClose(n.server.Close)

	stop := make(chan struct{})
	var watcher sync.WaitGroup
	n.onClose(func() error { close(stop); watcher.Wait(); return nil })
	watcher.Go(func() { n.reviewLogins(stop) })
	return nil
}

// reviewLogins ends those that a change to the users has made void.
func (n *Node) reviewLogins(stop <-chan struct{}) {
	for reviewed := (*access.Policy)(nil); ; {
		img, changed := n.controller.Watch()
		if img.Policy() != reviewed {
			reviewed = img.Policy()
			n.server.Review()
		}
		select {
		case <-changed:
		case <-stop:
			return
		}
	}
}
