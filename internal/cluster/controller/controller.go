// Package controller keeps the cluster's metadata: brokers, topics, where their partitions live,
// their settings, and producer ids.
//
// The metadata is the state of one Raft group. Every broker reads its own copy, an immutable Image,
// and sends requests for changes to the group's leader. The leader validates a request, assigns any
// replicas, and commits the outcome as a command. A command is applied to a draft, a private copy
// of the last Image, which is then published.
//
// Partitions elect their own leaders, so they keep serving while the controller has none. The
// controller's leader also runs the balancer, which moves replicas when brokers come and go.
package controller

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/replication"
	"golang.org/x/sync/semaphore"
)

const controllerGroup replication.GroupID = 0

// restoredProducerIDLeap is how many producer ids a controller skips after it is restored from a
// backup, since clients may hold ids that were given out later. It skips group ids too, since
// brokers may still have folders for those.
const restoredProducerIDLeap = 1 << 26

// attemptTimeout ends one attempt at a request, in case the leader hangs.
const attemptTimeout = 5 * time.Second

// attemptRoundTrips is how many network round trips are added to attemptTimeout.
const attemptRoundTrips = 6

// Controller is one broker's replica of the metadata, and its way to change it.
type Controller struct {
	host     *replication.Host
	group    *replication.Group
	machine  *machine
	deciding *semaphore.Weighted // held by the leader from planning a command until its commit
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	replayed replayed
	hasStore atomic.Bool

	producerIDs struct {
		lock      *semaphore.Weighted
		next, end int64
	}
}

// Open starts this broker's replica. Its image may be stale until Register.
func Open(host *replication.Host, logger *slog.Logger) (*Controller, error) {
	founders := host.Founders()
	c := &Controller{
		host:     host,
		machine:  newMachine(foundingImage(host.ClusterID(), founders)),
		deciding: semaphore.NewWeighted(1),
	}
	c.producerIDs.lock = semaphore.NewWeighted(1)
	leaderCall.Handle(host, c.serveLeader)
	awaitCall.Handle(host, c.serveAwait)

	var err error
	c.group, err = host.Open(replication.GroupConfig{
		ID:        controllerGroup,
		Name:      "controller",
		Voters:    slices.Sorted(maps.Keys(founders)),
		Bootstrap: founders[host.ID()] == host.Folder(),
		Storage:   replication.BoltLog,
		Machine:   c.machine,

		AfterRestore: encode(command{Version: leveledVersion, Forced: true, Changes: []change{{Kind: skipIDs}}}),
	})
	if err != nil {
		return nil, fmt.Errorf("opening the controller's log: %w", err)
	}
	host.HandleJoins(c.admit)
	var ctx context.Context
	ctx, c.stop = context.WithCancel(context.Background())
	c.tasks.Go(func() { c.syncHost(ctx, logger) })
	c.tasks.Go(func() {
		(&driver{Controller: c, livenessTracker: livenessTracker{peers: host}, logger: logger}).run(ctx)
	})
	c.tasks.Go(func() { c.raiseLevels(ctx, logger) })
	return c, nil
}

// Close stops the replica.
func (c *Controller) Close() error {
	c.stop()
	c.tasks.Wait()
	return c.group.Close()
}

// Failed yields an error if the log holds a command that this release cannot
// apply. The image then stays as it is, and the broker must stop.
func (c *Controller) Failed() <-chan error { return c.machine.failed }

// Image returns the newest metadata that this broker has. It never goes back.
func (c *Controller) Image() *Image { return c.machine.published.Load().image }

// Watch returns Image, and a channel that closes when there is a newer one.
func (c *Controller) Watch() (*Image, <-chan struct{}) {
	p := c.machine.published.Load()
	return p.image, p.replaced
}

// HasLeader reports whether the controller is known to have a leader.
func (c *Controller) HasLeader() bool {
	_, ok := c.host.Leader(controllerGroup)
	return ok
}

// LiveBrokers returns the brokers that are up and have an address, by id.
func (c *Controller) LiveBrokers() []Broker {
	return slices.DeleteFunc(c.Known().Brokers(), func(b Broker) bool { return b.Host == "" || !c.host.Alive(b.ID) })
}

// Register records this broker's data folder, rack and addresses; host and port are
// what clients are told. Below feature level 2 it leaves out the listeners. On return,
// the image holds all that was committed before the call.
func (c *Controller) Register(ctx context.Context, host string, port int32, rack string, listeners Listeners) error {
	if err := c.Sync(ctx); err != nil {
		return err
	}
	c.replayed.registered.Store(true)
	known, _ := c.Image().Broker(c.host.ID())
	self := Broker{
		ID: c.host.ID(), Host: host, Port: port, Rack: rack, Raft: c.host.Addr(),
		Folder: c.host.Folder(), FolderSince: known.FolderSince, Draining: known.Draining,
	}
	if listeners != "" && known.Host == "" { // a new cluster is about to record its level
		if err := c.awaitFoundingLevel(ctx); err != nil {
			return err
		}
	}
	if c.Image().FeatureLevel() >= formats.Level2 {
		self.Listeners = listeners
	}
	if known != self {
		rep, err := c.callAndCatchUp(ctx, request{Register: &self})
		if err != nil {
			return err
		}
		if len(rep.Refusals) > 0 { // a member is refused only if it has been removed
			return fmt.Errorf("broker %d: %w", self.ID, replication.ErrRemoved)
		}
	}
	return c.awaitFoundingLevel(ctx)
}

// Sync waits until the image holds all that was committed before the call.
func (c *Controller) Sync(ctx context.Context) error {
	_, err := c.callAndCatchUp(ctx, request{})
	return err
}

// NextProducerID returns an id that no other call in the cluster ever returns.
// When this broker's block is used up, it waits for the leader until ctx ends.
func (c *Controller) NextProducerID(ctx context.Context) (int64, error) {
	ids := &c.producerIDs
	if err := ids.lock.Acquire(ctx, 1); err != nil {
		return -1, err
	}
	defer ids.lock.Release(1)
	if ids.next == ids.end || ids.next < c.Image().producerIDFloor {
		rep, err := c.call(ctx, request{ProducerIDs: true})
		if err != nil {
			return -1, err
		}
		ids.next, ids.end = rep.FirstProducerID, rep.FirstProducerID+rep.ProducerIDs
	}
	ids.next++
	return ids.next - 1, nil
}
