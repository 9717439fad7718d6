package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
)

const (
	// defaultGrace is how long an object stays once nothing refers to it.
	defaultGrace = 5 * time.Minute
	// checksPerGrace is how often a broker looks for the cluster's claim within one grace.
	checksPerGrace = 20
	// callTimeout limits a call to the store, and the wait for each item of a listing.
	callTimeout = 30 * time.Second
)

var (
	errNoStore   = errors.New("this broker has no object store: start it with the same --object-store as the others")
	errUnchecked = errors.New("this broker has yet to find the cluster's claim in the object store")
)

// Config is what a Keeper works with.
type Config struct {
	Host       *replication.Host
	Controller *controller.Controller
	Store      objects.Store // nil for none
	Logger     *slog.Logger
	// Grace replaces the 5 minutes for which garbage stays, and with it the pace of all checks.
	Grace time.Duration
}

// Keeper decides whether its broker may use the object store, and removes garbage from it.
type Keeper struct {
	cfg     Config
	root    string // the prefix of all the cluster's keys
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	standing atomic.Pointer[standing]
	recheck  chan struct{}

	deletedTopics atomic.Int64 // that may have had objects, since the start

	removedObjects, removedBytes atomic.Int64
}

// standing is the outcome of a broker's latest check of the store.
type standing struct {
	seen    controller.Claim // zero unless the broker may use the store
	problem error
}

// Start begins to check the store. The broker must have registered, so that its image is not stale.
// A cluster that has never had a tiered topic makes no call to the store.
func Start(cfg Config) *Keeper {
	cfg.Grace = cmp.Or(cfg.Grace, defaultGrace)
	k := &Keeper{cfg: cfg, root: remote.ClusterPrefix(cfg.Host.ClusterID()), recheck: make(chan struct{}, 1)}
	k.ctx, k.stop = context.WithCancel(context.Background())
	k.standing.Store(new(standing))
	probeCall.Handle(cfg.Host, k.serveProbe)
	if cfg.Store == nil {
		k.standing.Store(&standing{problem: errNoStore})
	} else {
		k.running.Go((&claimant{Keeper: k, atStart: k.claim()}).run)
	}
	return k
}

// Close stops all calls to the store.
func (k *Keeper) Close() error {
	k.stop()
	k.running.Wait()
	return nil
}

func (k *Keeper) claim() controller.StoreClaim { return k.cfg.Controller.Image().StoreClaim() }

func (k *Keeper) checkInterval() time.Duration { return k.cfg.Grace / checksPerGrace }

// Owner returns the owner to name in the keys of t's uploads. After an error this broker must neither
// upload t's records nor evict them. It does not block.
func (k *Keeper) Owner(t *controller.Topic) (uint64, error) {
	claim, err := k.usableClaim()
	if err == nil && !claim.Held.Covers(t) {
		err = errUnchecked
	}
	if err != nil {
		return 0, err
	}
	return claim.Held.Owner, nil
}

// usableClaim returns the cluster's claim if this broker's latest check has found it.
func (k *Keeper) usableClaim() (controller.StoreClaim, error) {
	claim, s := k.claim(), k.standing.Load()
	if s.seen == (controller.Claim{}) || s.seen != claim.Held || claim.Shared {
		return claim, cmp.Or(s.problem, errUnchecked)
	}
	return claim, nil
}

// Problem says why this broker neither uploads nor evicts. It is nil if it does, or if no topic is tiered.
func (k *Keeper) Problem() error {
	if problem := k.standing.Load().problem; problem != nil {
		for _, t := range k.cfg.Controller.Image().Topics() {
			if t.Tiered {
				return problem
			}
		}
	}
	return nil
}

func mayHaveObjects(t *controller.Topic) bool { return t.Tiered || t.WasTiered }

// Removed counts the garbage that this broker has removed since it started.
func (k *Keeper) Removed() (objects, bytes int64) {
	return k.removedObjects.Load(), k.removedBytes.Load()
}

// Store returns the store for partitions to use, or nil if there is none. Its Put fails unless the
// cluster's claim is still there afterwards, so that no object is recorded that went elsewhere, for
// example into the mount point of a folder that was unmounted.
func (k *Keeper) Store() objects.Store {
	if k.cfg.Store == nil {
		return nil
	}
	return claimedStore{k.cfg.Store, k}
}

type claimedStore struct {
	objects.Store
	keeper *Keeper
}

func (s claimedStore) Put(ctx context.Context, key string, data []byte) error {
	if err := s.Store.Put(ctx, key, data); err != nil {
		return err
	}
	held := s.keeper.claim().Held
	_, err := s.Get(ctx, s.keeper.claimKey(held))
	if errors.Is(err, objects.ErrNotFound) {
		notify.Poke(s.keeper.recheck)
		return s.keeper.otherStore(held)
	} else if err != nil {
		return fmt.Errorf("looking for the cluster's claim: %w", err)
	}
	return nil
}
