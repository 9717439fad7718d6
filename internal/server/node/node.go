// Package node wires one broker together from its parts.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/replicas"
	"github.com/raftwood/raftwood/internal/cluster/tiering"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	queuestore "github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/txn/relay"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/adminapi"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
)

const (
	// resignTimeout is how long a stop waits for others to take leadership.
	resignTimeout = 5 * time.Second
	// quorumNotice is how long a start waits before it says what for.
	quorumNotice = 3 * time.Second
)

// Node is a running broker.
type Node struct {
	ports      *Ports
	logger     *slog.Logger
	host       *replication.Host
	controller *controller.Controller
	gate       *access.Gate
	quotas     *quota.Ledger
	monitoring
	coordinator *group.Coordinator
	relay       *relay.Relay
	queues      *queue.Manager
	machines    map[string]func(shard int32) replication.StateMachine // by internal topic
	tiering     *tiering.Keeper
	tier        *remote.Tier // nil without an object store
	replicas    *replicas.Set
	server      *wire.Server
	failed      chan error

	// electionMissed is when a wait for a coordinator's election last timed out.
	electionMissed atomic.Pointer[time.Time]

	closers  []func() error // run last to first
	closing  sync.Once
	closeErr error
}

// Start takes over ports, and returns once the node serves clients. That takes
// a majority of the cluster, or all of it when it is new. ctx bounds the wait,
// not how long the node runs.
func Start(ctx context.Context, cfg Config, ports *Ports) (*Node, error) {
	n := &Node{ports: ports, logger: slog.New(slog.DiscardHandler), failed: make(chan error, 1)}
	if cfg.Logger != nil {
		n.logger = cfg.Logger.With("broker", cfg.ID)
	}
	n.onClose(func() error { ports.Close(); return nil })
	if err := n.start(ctx, cfg); err != nil {
		_ = n.Halt()
		return nil, explainRemoval(cfg.ID, err)
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, cfg Config) (err error) {
	if err := cfg.check(n.ports); err != nil {
		return err
	}
	if err := n.openGate(cfg); err != nil {
		return err
	}
	cfg.FS = n.startMeter(cfg.FS)
	n.host, err = replication.Start(ctx, replication.Config{
		ID: cfg.ID, Dir: cfg.Dir, Listener: n.ports.raft, Peers: cfg.Peers, Join: cfg.Join, Advertise: cfg.raftAddr(n.ports),
		FS: cfg.FS, Dial: n.ports.tls.DialPeers(cfg.Dial), Logger: n.logger, CopyRate: cfg.CopyRate, MaxLevel: cfg.MaxLevel, WallClock: cfg.WallClock,
	})
	if err != nil {
		return err
	}
	n.onClose(n.host.Close)

	if n.controller, err = controller.Open(n.host, n.logger); err != nil {
		return err
	}
	n.onClose(n.controller.Close)
	if cfg.ObjectStore != nil {
		n.controller.AllowTiering()
	}

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	n.watch(abort)
	admin, err := n.serveOperators(cfg)
	if err != nil {
		return err
	}
	self := n.registration(cfg)
	if err := n.register(ctx, self); err != nil {
		return err
	}
	n.tendListeners(self)

	n.reviewPolicy(cfg.AdminPassword)
	n.machines = map[string]func(int32) replication.StateMachine{}
	n.startGroups()
	n.startTransactions()
	n.startQueues()
	n.startKeeper(cfg)

	n.startTier(cfg.Tier)
	n.replicas = replicas.Start(replicas.Config{
		Host: n.host, Controller: n.controller, Machines: n.machines,
		CleanEvery: cfg.CleanEvery, Logger: n.logger, Released: n.meter.Released, Retain: n.queues.Retain, Spare: n.queues.Spare,
		Tier: n.tier, Owner: n.tiering.Owner,
		AfterRestore: map[string][]byte{controller.QueuesTopic: queuestore.Encode(queuestore.Command{Leap: uint64(time.Now().UnixNano())})},
	})
	n.onClose(n.replicas.Close)
	n.startSweeper()

	mux := wire.NewMux()
	adminapi.Register(mux, admin)
	n.serveGroups(mux)
	n.serveRecords(mux)
	n.serveDelays(mux)
	n.serveBackups(mux)
	n.serveQueues(mux)
	n.serveState(mux, cfg)
	n.serveQuotas(mux)
	n.serveMetrics(mux, cfg)
	if err := n.serveClients(mux); err != nil {
		return err
	}

	select {
	case <-n.replicas.Opened():
		n.attach(cfg.Web)
		return nil
	case <-ctx.Done():
		return fmt.Errorf("opening replicas: %w", context.Cause(ctx))
	}
}

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

// spawn runs task in the background. The node closes stop when it stops, and waits for task.
func (n *Node) spawn(task func(stop <-chan struct{})) {
	stop := make(chan struct{})
	var running sync.WaitGroup
	n.onClose(func() error { close(stop); running.Wait(); return nil })
	running.Go(func() { task(stop) })
}

// watch passes the first fatal error to Failed, and to abort.
func (n *Node) watch(abort context.CancelCauseFunc) {
	n.spawn(func(stop <-chan struct{}) {
		var err error
		select {
		case err = <-n.host.Failed():
		case err = <-n.controller.Failed():
		case <-stop:
			return
		}
		n.failed <- explainRemoval(n.host.ID(), err)
		abort(err)
	})
}

func (n *Node) register(ctx context.Context, self controller.Broker) error {
	notice := time.AfterFunc(quorumNotice, func() {
		n.logger.Info("waiting for a majority of the brokers; 'raftwood cluster status' shows which are down")
	})
	defer notice.Stop()
	err := n.controller.Register(ctx, self.Host, self.Port, self.Rack, self.Listeners)
	if err == nil || errors.Is(err, replication.ErrRemoved) {
		return err
	}
	select {
	case fatal := <-n.failed:
		return fatal
	default:
		return fmt.Errorf("%w: %w", err, context.Cause(ctx))
	}
}

func (n *Node) topicID(topic string, partition int32) (id [16]byte, exists bool) {
	t, ok := n.controller.Image().Topic(topic)
	if !ok || partition < 0 || int(partition) >= len(t.Partitions) {
		return id, false
	}
	return t.ID, true
}

// Addr returns the address that clients are told.
func (n *Node) Addr() string { return n.ports.Addr() }

// ListenerAddr returns the address that clients of a named listener are told, or "".
func (n *Node) ListenerAddr(name string) string {
	for _, c := range n.ports.named {
		if strings.EqualFold(c.name, name) {
			return c.Addr()
		}
	}
	return ""
}

// Failed yields an error after which the node cannot go on and must be closed.
func (n *Node) Failed() <-chan error { return n.failed }

// Lists reports whether this node tells clients that other is up, and where.
func (n *Node) Lists(other *Node) bool {
	return slices.ContainsFunc(n.controller.LiveBrokers(), func(b controller.Broker) bool {
		return b.ID == other.host.ID() && b.Addr() == other.Addr()
	})
}

// AwaitLeaders waits, while ctx lasts, until this node knows a leader for
// every partition that has a majority of its replicas up.
func (n *Node) AwaitLeaders(ctx context.Context) {
	var names []string
	for _, t := range n.controller.Image().Topics() {
		names = append(names, t.Name)
	}
	n.controller.AwaitLeaders(ctx, names)
}

// Close hands the node's leadership to others while it still answers clients,
// and then stops it.
func (n *Node) Close() error { return n.stop(true) }

// Halt stops the node without handing anything over, for when no broker stays
// to take it. The data is synced all the same.
func (n *Node) Halt() error { return n.stop(false) }

func (n *Node) stop(resign bool) error {
	n.closing.Do(func() {
		n.stopping.Store(true)
		if resign {
			ctx, cancel := context.WithTimeout(context.Background(), resignTimeout)
			defer cancel()
			n.host.Resign(ctx)
		}
		for _, closer := range slices.Backward(n.closers) {
			n.closeErr = errors.Join(n.closeErr, closer())
		}
	})
	return n.closeErr
}
