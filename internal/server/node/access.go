package node

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/accessapi"
	"github.com/raftwood/raftwood/internal/server/api/rules"
	"github.com/raftwood/raftwood/internal/server/oauth"
)

func (cfg Config) checkAdminPassword() error {
	if err := access.CheckPassword(cfg.AdminPassword); cfg.AdminPassword != "" && err != nil {
		return fmt.Errorf("the password of %s: %w", access.Admin, err)
	}
	return nil
}

// openGate sets up logins. None may be tried before the controller is open.
func (n *Node) openGate(cfg Config) error {
	gate := access.Config{
		Required: n.ports.guard.Login, AdminPassword: cfg.AdminPassword, MaxSession: cfg.MaxSession,
		Policy: func() *access.Policy { return n.controller.Known().Policy() }, Logger: n.logger,
	}
	if cfg.OAuth.Set() {
		verifier, err := oauth.Start(cfg.OAuth, n.logger)
		if err != nil {
			return err
		}
		n.onClose(verifier.Close)
		gate.Verify = verifier.Verify
	}
	n.gate = access.NewGate(gate)
	return nil
}

// reviewPolicy comes once the image is up to date.
func (n *Node) reviewPolicy(adminPassword string) {
	p := n.controller.Image().Policy()
	switch {
	case !n.gate.Required() && len(p.ACLs) > 0:
		n.logger.Warn("the cluster has ACLs, but authentication is off on this broker, so only their denials bind")
	case n.gate.Required() && len(p.ACLs) == 0 && adminPassword == "":
		n.logger.Warn("there are no ACLs and admin has no password, so only a client with admin's certificate can do anything")
	}
	if err := p.Flaws(); err != nil {
		n.logger.Warn("some ACLs should be replaced", "cause", err)
	}
}

// vouch is the console's way to have its requests judged by a browser's address.
func (n *Node) vouch(user, host string) (string, error) {
	return n.gate.Voucher(access.Identify(user, host), n.controller.Image().FeatureLevel())
}

func (n *Node) transactionalProducerID(ctx context.Context, transactionalID string) (int64, error) {
	serial, err := n.controller.NextProducerID(ctx)
	return n.gate.TransactionalProducerID(serial, transactionalID), err
}

// guard puts the handlers in mux behind the gate.
func (n *Node) guard(mux *wire.Mux) error {
	supported, err := n.host.SupportedLevel(context.Background(), n.host.ID())
	if err != nil {
		return err
	}
	mux.RisingFeature(clustermsg.LevelFeature, int16(supported), func() int16 { return int16(n.controller.Known().FeatureLevel()) })
	return mux.Guard(n.gate, rules.Table())
}

// serveClients opens the client port to all.
func (n *Node) serveClients(mux *wire.Mux) error {
	accessapi.Register(mux, accessapi.Backend{Controller: n.controller, Gate: n.gate})
	if err := n.guard(mux); err != nil {
		return err
	}
	n.server.Open(mux)
	n.onClose(n.server.Close) // before all that its handlers use
	n.spawn(n.reviewLogins)
	return nil
}

// reviewLogins closes the connections of users who have been deleted or whose password has changed.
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
