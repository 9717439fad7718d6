package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// registration returns what the node tells the cluster of itself.
func (n *Node) registration(cfg Config) controller.Broker {
	self := controller.Broker{ID: cfg.ID, Host: n.ports.host, Port: int32(n.ports.port), Rack: cfg.Rack}
	for _, c := range n.ports.named {
		self.Listeners = self.Listeners.With(c.name, c.Addr())
	}
	return self
}

// protocols returns Kafka's name for what each listener asks of clients.
func (n *Node) protocols() map[string]string {
	names := map[string]string{}
	for _, c := range n.ports.forClients() {
		names[c.name] = c.protocol(n.ports.guard.Login)
	}
	return names
}

// tendListeners registers the named listeners once the feature level allows, and
// from then on tells of the brokers that lack one.
func (n *Node) tendListeners(self controller.Broker) {
	if self.Listeners == "" {
		return
	}
	for _, c := range n.ports.named {
		n.logger.Info("serving a listener", "listener", c.name, "advertised", c.Addr(), "protocol", c.protocol(n.ports.guard.Login))
		if c.anonymous() && n.gate.Required() {
			n.logger.Warn("a listener needs no login, so its clients may do what ACLs allow ANONYMOUS or *", "listener", c.name)
		}
	}
	if err := kafkaerr.RequireLevel(n.controller.Image().FeatureLevel(), formats.Level2, "a named listener"); err != nil {
		n.logger.Warn("clients cannot use the named listeners yet", "cause", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	n.spawn(func(<-chan struct{}) {
		reported := map[string]string{}
		for ctx.Err() == nil {
			img, newer := n.controller.Watch()
			if known, _ := img.Broker(self.ID); known.Listeners == self.Listeners {
				n.reportMissingListeners(img, reported)
			} else if img.FeatureLevel() >= formats.Level2 {
				_ = n.controller.Register(ctx, self.Host, self.Port, self.Rack, self.Listeners) // it fails only if the node stops or is removed
			}
			select {
			case <-newer:
			case <-ctx.Done():
			}
		}
	})
	n.onClose(func() error { cancel(); return nil })
}

// reportMissingListeners logs what differs from reported, which it updates.
func (n *Node) reportMissingListeners(img *controller.Image, reported map[string]string) {
	for _, c := range n.ports.named {
		var lacking []int32
		for _, b := range img.Brokers() {
			if b.Host != "" && !slices.Contains(b.Listeners.Names(), c.name) {
				lacking = append(lacking, b.ID)
			}
		}
		switch ids := fmt.Sprint(lacking); {
		case lacking != nil && ids != reported[c.name]:
			n.logger.Warn("some brokers lack a listener, so its clients cannot reach what they lead", "listener", c.name, "brokers", lacking)
			reported[c.name] = ids
		case lacking == nil && reported[c.name] != "":
			n.logger.Info("all brokers now have a listener", "listener", c.name)
			delete(reported, c.name)
		}
	}
}
