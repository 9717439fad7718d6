package broker

import "github.com/raftwood/raftwood/internal/server/node"

// Listener is a further port for clients, with its own address, TLS and logins. Its
// clients are sent to the other brokers' listeners of the same name, so every
// broker needs one.
type Listener struct {
	// Name is a letter, and up to 31 more letters, digits, - or _. Case does not count.
	Name string
	// Listen and Advertise are as in Config, but Listen has no default.
	Listen, Advertise string
	// TLS is "on", "off", or "mutual" to admit only clients that show a
	// certificate. The default is what Config.TLS says, or on if Cert is set.
	TLS string
	// Cert, Key and CA take the place of those in Config.TLS.
	Cert, Key, CA string
	// Logins are the ways in which clients may log in: "scram-sha-256", "scram-sha-512",
	// "plain", "oauthbearer", "certificate", and "anonymous" for no login. ACLs bind an
	// anonymous client as the user ANONYMOUS. The default is as on Config.Listen.
	Logins []string
	// Insecure is Config.Insecure for this listener alone.
	Insecure bool
}

func (cfg Config) listeners() (all []node.Listener) {
	for _, l := range cfg.Listeners {
		all = append(all, node.Listener(l))
	}
	return all
}

// ListenerAddr returns the HOST:PORT that clients of a named listener should
// connect to, or "" if there is no such listener.
func (n *Node) ListenerAddr(name string) string { return n.node.ListenerAddr(name) }
