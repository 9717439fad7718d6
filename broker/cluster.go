package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/server/oauth"
	"github.com/raftwood/raftwood/internal/server/web"
	"golang.org/x/sync/errgroup"
)

const (
	defaultClusterSize = 3
	maxClusterSize     = 15
	// leaderTimeout bounds a start's wait for leaders, since a partition that
	// cannot elect one must not keep the others from being used.
	leaderTimeout = 10 * time.Second
)

// ClusterConfig describes a cluster that runs inside this process.
type ClusterConfig struct {
	// Size is the number of brokers, at most 15. Zero means as many as Listen
	// has addresses, or else 3. Their ids count from 1.
	Size int
	// Dir holds a data folder for each broker. Starting again on the same Dir
	// with the same Size brings the data back, on the same ports or others.
	Dir string
	// Listen has each broker's HOST:PORT for clients. Nil means free loopback
	// ports. Brokers always reach each other on free loopback ports.
	Listen []string
	// ObjectStore and Tiering are as in Config.
	ObjectStore ObjectStore
	Tiering     Tiering
	// The HTTP fields are as in Config. The one port shows the metrics of all
	// running brokers, and is ready when they all are.
	HTTP        string
	HTTPNames   []string
	HTTPOrigins []string
	HTTPAPI     string
	// TLS and Insecure are as in Config. All brokers use the one certificate,
	// whose hosts must include 127.0.0.1.
	TLS      TLS
	Insecure bool
	// Auth, AdminPassword, OAuth and MaxSession are as in Config.
	Auth          bool
	AdminPassword string
	OAuth         OAuth
	MaxSession    time.Duration
	// Logger receives the brokers' logs. Nil means silence.
	Logger *slog.Logger
}

// Cluster is a set of brokers in this process. Its methods are safe for
// concurrent use.
type Cluster struct {
	members []*member
	web     *web.Server
	closed  context.Context
	close   context.CancelFunc
}

type member struct {
	cfg   node.Config
	addr  string
	guard node.Guard

	changing sync.Mutex // held while starting or stopping
	running  atomic.Pointer[node.Node]
}

// StartCluster starts a cluster, and returns once every broker serves clients.
// ctx bounds that wait and has no effect afterwards.
func StartCluster(ctx context.Context, cfg ClusterConfig) (*Cluster, error) {
	ports, err := cfg.bind()
	if err != nil {
		return nil, err
	}
	c := &Cluster{}
	if c.web, err = ports[0].OpenHTTP(node.HTTPConfig{Listen: cfg.HTTP, Names: cfg.HTTPNames, Origins: cfg.HTTPOrigins, API: cfg.HTTPAPI, Logger: cfg.Logger}); err != nil {
		closeAll(ports)
		return nil, err
	}
	store, err := cfg.ObjectStore.open(ctx, cfg.Logger)
	if err != nil {
		closeAll(ports)
		_ = c.web.Close()
		return nil, err
	}
	c.closed, c.close = context.WithCancel(context.Background())
	peers := map[int32]string{}
	for i, p := range ports {
		id := int32(i + 1)
		if len(ports) > 1 {
			peers[id] = p.RaftAddr()
		}
		dir := filepath.Join(cfg.Dir, fmt.Sprintf("broker-%d", id))
		c.members = append(c.members, &member{addr: p.Addr(), guard: cfg.guard(), cfg: node.Config{
			ID: id, Dir: dir, Peers: peers, Logger: cfg.Logger, Web: c.web,
			AdminPassword: cfg.AdminPassword, OAuth: oauth.Config(cfg.OAuth), MaxSession: cfg.MaxSession, ObjectStore: store, Tier: cfg.Tiering.config(),
		}})
	}

	starts, startCtx := errgroup.WithContext(ctx)
	for i, m := range c.members {
		starts.Go(func() error { return m.start(startCtx, ports[i]) })
	}
	if err = starts.Wait(); err == nil {
		err = c.awaitReady(ctx)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (cfg ClusterConfig) bind() ([]*node.Ports, error) {
	size := cmp.Or(cfg.Size, len(cfg.Listen), defaultClusterSize)
	switch {
	case cfg.Dir == "":
		return nil, errors.New("no data folder is given")
	case size < 1 || size > maxClusterSize:
		return nil, fmt.Errorf("a cluster in one process has 1 to %d brokers, not %d", maxClusterSize, size)
	case len(cfg.Listen) == 0:
		cfg.Listen = slices.Repeat([]string{freePort}, size)
	case len(cfg.Listen) != size:
		return nil, fmt.Errorf("%d brokers need %d listen addresses, not %d", size, size, len(cfg.Listen))
	}
	raft := freePort
	if size == 1 {
		raft = ""
	}
	var ports []*node.Ports
	for _, listen := range cfg.Listen {
		p, err := cfg.guard().Bind(listen, "", raft)
		if err != nil {
			closeAll(ports)
			return nil, err
		}
		ports = append(ports, p)
	}
	return ports, nil
}

func closeAll(ports []*node.Ports) {
	for _, p := range ports {
		p.Close()
	}
}

func (m *member) start(ctx context.Context, ports *node.Ports) error {
	n, err := node.Start(ctx, m.cfg, ports)
	m.running.Store(n)
	return err
}

// awaitReady waits until the running brokers all list each other and know the
// leaders, so that a client's first request works whichever one it asks.
func (c *Cluster) awaitReady(ctx context.Context) error {
	for !allListed(c.running()) {
		if !notify.Sleep(ctx, 2*time.Millisecond, nil) {
			return fmt.Errorf("waiting for the brokers to find each other: %w", context.Cause(ctx))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	for _, n := range c.running() {
		n.AwaitLeaders(ctx)
	}
	return nil
}

func (c *Cluster) running() (nodes []*node.Node) {
	for _, m := range c.members {
		if n := m.running.Load(); n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func allListed(nodes []*node.Node) bool {
	for _, a := range nodes {
		for _, b := range nodes {
			if !a.Lists(b) {
				return false
			}
		}
	}
	return true
}

// Addrs returns each broker's HOST:PORT for clients, that of broker 1 first.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.members))
	for i, m := range c.members {
		addrs[i] = m.addr
	}
	return addrs
}

// HTTPAddr returns the HOST:PORT to which the HTTP port is bound, or "" without one.
func (c *Cluster) HTTPAddr() string { return c.web.Addr() }

func (c *Cluster) member(id int32) (*member, error) {
	if id < 1 || int(id) > len(c.members) {
		return nil, fmt.Errorf("the cluster has brokers 1 to %d, not %d", len(c.members), id)
	}
	return c.members[id-1], nil
}

// StopNode stops a broker after it has handed its leadership over. Stopping a
// stopped broker does nothing.
func (c *Cluster) StopNode(id int32) error {
	m, err := c.member(id)
	if err != nil {
		return err
	}
	return m.stop((*node.Node).Close)
}

func (m *member) stop(how func(*node.Node) error) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if n := m.running.Swap(nil); n != nil {
		return how(n)
	}
	return nil
}

// StartNode starts a stopped broker again, with its data and addresses. Like
// Start it waits for a majority, so if most brokers are stopped, start them
// concurrently.
func (c *Cluster) StartNode(ctx context.Context, id int32) error {
	m, err := c.member(id)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.closed, cancel)()

	m.changing.Lock()
	defer m.changing.Unlock()
	switch {
	case c.closed.Err() != nil:
		return errors.New("the cluster is closed")
	case m.running.Load() != nil:
		return fmt.Errorf("broker %d is already running", id)
	}
	ports, err := m.guard.Bind(m.addr, "", m.cfg.Peers[id])
	if err != nil {
		return err
	}
	if err := m.start(ctx, ports); err != nil {
		return err
	}
	return c.awaitReady(ctx)
}

// Close stops all brokers. Their data stays.
func (c *Cluster) Close() error {
	c.close()
	defer c.web.Close()
	errs := make([]error, len(c.members))
	var stops sync.WaitGroup
	for i, m := range c.members {
		stops.Go(func() { errs[i] = m.stop((*node.Node).Halt) })
	}
	stops.Wait()
	return errors.Join(errs...)
}
