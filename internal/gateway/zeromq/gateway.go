// Package zeromq lets ZeroMQ peers write to a cluster and read from it. It is a
// client of the cluster, and keeps nothing on disk.
package zeromq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

const (
	clientID = "raftwood-zmq"

	// drainTimeout is how long Close lets the messages on their way pass.
	drainTimeout = 2 * time.Second

	// flushTimeout is how long it then waits for the cluster.
	flushTimeout = 10 * time.Second
)

// A service is what stands behind an endpoint.
type service interface {
	// serve handles one peer, until it leaves or ctx ends.
	serve(ctx context.Context, c *zmtp.Conn) error

	// drain starts a shutdown, while the peers are still connected.
	drain(ctx context.Context)

	// close follows the last serve.
	close() error
}

// Endpoint is where a gateway serves one pattern.
type Endpoint struct {
	Name    string // "ingest", "publish", "rpc", or "work" and a topic
	Peers   string // the socket types that connect to it
	Address string
}

// A port is an endpoint with all that runs it.
type port struct {
	Endpoint
	socket  zmq4.SocketType
	start   func(context.Context, *Gateway) (service, error)
	bind    zmtp.Endpoint
	service service
	server  *zmtp.Server
}

// Gateway serves its endpoints until Close.
type Gateway struct {
	cfg     Config
	cluster *cluster
	ports   []*port
	tally   *tally
	close   func() error
}

// Start connects to the cluster and opens the endpoints. The gateway outlives ctx.
func Start(ctx context.Context, cfg Config) (*Gateway, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	ports, err := plan(cfg)
	if err != nil {
		return nil, err
	}
	g := &Gateway{cfg: cfg, tally: newTally(cfg.Logger)}
	g.close = sync.OnceValue(g.shutDown)
	if g.cluster, err = connect(ctx, cfg.client()); err != nil {
		return nil, err
	}
	for _, p := range ports {
		if err := g.open(ctx, p); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", p.Name, err), g.Close())
		}
	}
	return g, nil
}

// plan lists the configured endpoints, and checks all before any is opened.
func plan(cfg Config) ([]*port, error) {
	var ports []*port
	if cfg.Ingest != "" {
		ports = append(ports, &port{Endpoint: Endpoint{"ingest", "PUSH", cfg.Ingest}, socket: zmq4.Pull, start: startIngest})
	}
	if cfg.Publish != "" {
		ports = append(ports, &port{Endpoint: Endpoint{"publish", "SUB", cfg.Publish}, socket: zmq4.Pub, start: startPublisher})
	}
	for _, w := range cfg.Work {
		start := func(_ context.Context, g *Gateway) (service, error) { return startDealer(g, w.Topic), nil }
		ports = append(ports, &port{Endpoint: Endpoint{"work " + w.Topic, "PULL", w.Endpoint}, socket: zmq4.Push, start: start})
	}
	if cfg.RPC != "" {
		ports = append(ports, &port{Endpoint: Endpoint{"rpc", "REQ or DEALER", cfg.RPC}, socket: zmq4.Router, start: startRPC})
	}
	if len(ports) == 0 {
		return nil, errors.New("no endpoint is given")
	}
	for _, p := range ports {
		var err error
		if p.bind, err = zmtp.Resolve(p.Address); err != nil {
			return nil, fmt.Errorf("%s: %w", p.Name, err)
		}
		if cfg.Security == nil && !cfg.Insecure && !p.bind.Local() {
			return nil, fmt.Errorf("%s at %s: %w", p.Name, p.Address, ErrExposed)
		}
	}
	return ports, nil
}

func (g *Gateway) open(ctx context.Context, p *port) (err error) {
	if p.service, err = p.start(ctx, g); err != nil {
		return err
	}
	conn := zmtp.Config{Type: p.socket, Security: g.cfg.Security, MaxMessageBytes: g.cfg.MaxMessageBytes}
	if p.socket == zmq4.Push {
		// A worker that reads nothing may be busy, and dropping it loses its records.
		conn.StallTimeout = -1
	}
	p.server, err = zmtp.Listen(p.bind, zmtp.ServerConfig{
		Config:   conn,
		MaxPeers: g.cfg.MaxPeers,
		Serve:    p.service.serve,
		Dropped: func(peer net.Addr, cause error) {
			g.tally.badPeers.add(1, "endpoint", p.Name, "peer", peer, "cause", cause)
		},
	})
	if err != nil {
		return errors.Join(err, p.service.close())
	}
	p.Address = p.server.Endpoint()
	g.ports = append(g.ports, p)
	return nil
}

// Endpoints returns what is served, with the ports that were chosen.
func (g *Gateway) Endpoints() []Endpoint {
	var endpoints []Endpoint
	for _, p := range g.ports {
		endpoints = append(endpoints, p.Endpoint)
	}
	return endpoints
}

// Close drops the peers, and waits a bounded time for the cluster to take the
// messages that were read.
func (g *Gateway) Close() error { return g.close() }

func (g *Gateway) shutDown() error {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	errs := make([]error, len(g.ports))
	var closing sync.WaitGroup
	for i, p := range g.ports {
		closing.Go(func() {
			p.service.drain(ctx)
			p.server.Close()
			if err := p.service.close(); err != nil {
				errs[i] = fmt.Errorf("%s: %w", p.Name, err)
			}
		})
	}
	closing.Wait()
	g.cluster.Close()
	return errors.Join(errs...)
}

// duplex runs a peer's reader and writer until either ends, and returns the
// error of that one.
func duplex(ctx context.Context, c *zmtp.Conn, read, write func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 2)
	var both sync.WaitGroup
	both.Go(func() { ended <- read(ctx) })
	both.Go(func() { ended <- write(ctx) })
	err := <-ended
	cancel()
	c.Close()
	both.Wait()
	return err
}
