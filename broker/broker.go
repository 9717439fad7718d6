// Package broker runs Raftwood inside a Go program or test: one broker with
// Start, or a whole cluster with StartCluster. Clients connect to it as to any
// other, with the producer and consumer packages or a Kafka client.
package broker

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/server/oauth"
	"github.com/raftwood/raftwood/internal/server/web"
)

const freePort = "127.0.0.1:0"

// Config describes one broker.
type Config struct {
	// ID is the broker's number in its cluster, 0 or more. A data folder keeps
	// the id with which it was first used.
	ID int32
	// Dir is the data folder. It is made if need be, and locked while in use.
	Dir string
	// Listen is the HOST:PORT for clients. The default is a free loopback port.
	Listen string
	// Advertise is the HOST:PORT that clients are told to connect to. The
	// default is Listen, which must then name a host other than 0.0.0.0 or ::.
	Advertise string
	// Listeners are up to 8 further ports for clients, beside Listen.
	Listeners []Listener
	// Raft is the HOST:PORT on which to listen for other brokers. The default
	// is this broker's entry in Peers. Without either, no such port is opened.
	Raft string
	// Peers gives the Raft address of every broker that founds the cluster, by id,
	// this one included. Without it or Join the broker runs alone.
	Peers map[int32]string
	// Join is the Raft address of any broker of a cluster that this one is to join.
	// It needs Raft, excludes Peers, and is used only while Dir is empty.
	Join string
	// Rack names the brokers that fail together, so that replicas are kept apart.
	Rack string
	// CopyRate limits the bytes per second sent to replicas that are catching
	// up by copy. Zero means the default.
	CopyRate int64
	// ObjectStore holds the old records of topics with remote.storage.enable=true.
	ObjectStore ObjectStore
	// Tiering tunes the use of that store.
	Tiering Tiering
	// HTTP is the HOST:PORT for metrics, health checks, the console and the API. Without
	// it no such port is opened. It answers while Start still waits.
	HTTP string
	// HTTPNames are the host names by which that port is reached, beside IP
	// addresses, localhost and the hosts of HTTP and Advertise. Others are refused.
	HTTPNames []string
	// HTTPOrigins are the other sites whose pages may use the API under /v1, such as
	// "https://shop.example.com".
	HTTPOrigins []string
	// HTTPAPI says where that API is served: "on" for wherever the port is, "off", or "auto".
	// That is the default, and means on loopback, and with Auth also where Listen listens.
	HTTPAPI string
	// TLS encrypts the ports, and makes brokers authenticate each other.
	TLS TLS
	// Auth makes clients log in, and denies whatever no ACL allows. AdminPassword,
	// OAuth and TLS.Mutual each imply it.
	Auth bool
	// AdminPassword, of 8 bytes or more, is that of the user "admin", who may do
	// everything. It is never stored, so give it to every broker at every start.
	AdminPassword string
	// OAuth lets clients log in with the tokens of an OpenID Connect provider.
	OAuth OAuth
	// MaxSession makes clients that log in with SASL do so again this often, or be
	// disconnected. Zero means only when a token expires.
	MaxSession time.Duration
	// Insecure allows a port off loopback that has no authentication, which Start
	// otherwise refuses, and tokens from other machines without TLS.
	Insecure bool
	// Logger receives the broker's log. Nil means silence.
	Logger *slog.Logger
}

// ErrDecommissioned is wrapped by the error from Failed, or from Start, of a broker
// that has been taken out of its cluster.
var ErrDecommissioned = node.ErrDecommissioned

// Node is a running broker.
type Node struct {
	node *node.Node
	web  *web.Server
}

// Start starts a broker, and returns once it serves clients. Brokers may start
// in any order: a new cluster waits for all of its peers, an existing one for
// a majority. ctx bounds that wait and has no effect afterwards.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	ports, err := cfg.guard().Bind(cmp.Or(cfg.Listen, freePort), cfg.Advertise, cmp.Or(cfg.Raft, cfg.Peers[cfg.ID]), cfg.listeners()...)
	if err != nil {
		return nil, err
	}
	server, err := ports.OpenHTTP(node.HTTPConfig{Listen: cfg.HTTP, Names: cfg.HTTPNames, Origins: cfg.HTTPOrigins, API: cfg.HTTPAPI, Logger: cfg.Logger})
	if err != nil {
		ports.Close()
		return nil, err
	}
	store, err := cfg.ObjectStore.open(ctx, cfg.Logger)
	if err != nil {
		ports.Close()
		_ = server.Close()
		return nil, err
	}
	n, err := node.Start(ctx, node.Config{
		ID: cfg.ID, Dir: cfg.Dir, Peers: cfg.Peers, Join: cfg.Join, Rack: cfg.Rack, CopyRate: cfg.CopyRate, Logger: cfg.Logger, Web: server,
		AdminPassword: cfg.AdminPassword, OAuth: oauth.Config(cfg.OAuth), MaxSession: cfg.MaxSession, ObjectStore: store, Tier: cfg.Tiering.config(),
	}, ports)
	if err != nil {
		_ = server.Close()
		return nil, err
	}
	return &Node{n, server}, nil
}

// Addr returns the HOST:PORT that clients should connect to.
func (n *Node) Addr() string { return n.node.Addr() }

// HTTPAddr returns the HOST:PORT to which the HTTP port is bound, or "" without one.
func (n *Node) HTTPAddr() string { return n.web.Addr() }

// Failed yields an error if the broker finds that it cannot go on, such as when
// its folder belongs to another cluster or it has been decommissioned. The caller
// should then call Close.
func (n *Node) Failed() <-chan error { return n.node.Failed() }

// Close hands the broker's leadership to other brokers, and stops it. Later
// calls return the same result.
func (n *Node) Close() error {
	defer n.web.Close() // health is answered to the last
	return n.node.Close()
}
