package replication

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/internal/storage/journal"
)

// Host runs one broker's replicas. It wires together parts that each have their own state and
// locks, and starts and stops them. Its methods are safe for concurrent use.
type Host struct {
	*hostEnv
	lock    *flock.Flock
	mesh    *mesh.Mesh
	journal *journal.Journal // nil until start has opened it
	close   func() error

	// The cluster.
	members *membership
	peers   *peerCalls
	claims  *claims
	clock   *clusterClock

	// The data folder.
	space   *diskSpace
	dirs    *replicaDirs
	votes   *voteStore
	history *folderHistory

	// The groups.
	groups     *groupTable
	supervisor *supervisor
}

// hostEnv is what all parts of a Host share: its configuration and its lifetime.
type hostEnv struct {
	cfg    Config
	ctx    context.Context // ends when the Host closes
	stop   context.CancelFunc
	tasks  sync.WaitGroup // the goroutines that Close waits for
	failed chan error
}

// failWith reports an error through Host.Failed, unless one is waiting there.
func (e *hostEnv) failWith(err error) {
	select {
	case e.failed <- err:
	default:
	}
}

// Start locks the data folder and connects to the peers. With a new folder it
// blocks until it finds or has joined the cluster, or until all peers are there to
// found one. It closes cfg.Listener on failure and at Close.
func Start(ctx context.Context, cfg Config) (*Host, error) {
	h := newHost(cfg.withDefaults())
	if err := h.start(ctx); err != nil {
		_ = h.Close()
		return nil, err
	}
	return h, nil
}

func newHost(cfg Config) *Host {
	env := &hostEnv{cfg: cfg, failed: make(chan error, 1)}
	env.ctx, env.stop = context.WithCancel(context.Background())
	h := &Host{hostEnv: env, lock: flock.New(filepath.Join(cfg.Dir, "lock")), claims: newClaims(cfg.ID), votes: &voteStore{boot: cfg.FS.Boot()}}
	h.close = sync.OnceValue(h.shutDown)
	h.groups = &groupTable{ctx: env.ctx, open: map[GroupID]*Group{}, reserved: map[GroupID]bool{}}
	h.supervisor = newSupervisor(env, h.groups, h.checkCluster)
	h.space = &diskSpace{hostEnv: env, fullChanged: func(full bool) { h.claims.publishFull(full); h.supervisor.reviewAll() }}
	h.dirs = &replicaDirs{hostEnv: env, space: h.space}
	h.members = &membership{hostEnv: env, votes: h.votes, space: h.space, follow: h.followClaims, heard: map[int32]string{}, following: map[int32]bool{}}
	h.history = &folderHistory{hostEnv: env, votes: h.votes, members: h.members, groups: h.groups}
	h.mesh = mesh.New(mesh.Config{
		ID: cfg.ID, Listener: cfg.Listener, Dial: cfg.Dial, Logger: cfg.Logger, Serve: h.serve, Displaced: h.displaced,
		Greeted: h.members.serveGreeting, Introduce: h.history.tellGenerations, Introduced: h.history.hearGenerations,
		Changed: func() { h.supervisor.reviewAll(); notify.Poke(h.clock.changed); h.claims.anyChanged.Fire() },
	})
	h.members.mesh, h.history.mesh = h.mesh, h.mesh
	h.peers = &peerCalls{
		self: cfg.ID, mesh: h.mesh, copyRate: rate.NewLimiter(cfg.copyLimit(0), snapshotChunkBytes),
		syncTime: func() time.Duration { return h.journal.SyncTime() },
	}
	h.clock = &clusterClock{hostEnv: env, calls: h.peers, members: h.members, history: h.history, peers: map[int32]time.Time{}, changed: make(chan struct{}, 1)}
	h.clock.last.Store(&clockReading{own: atOrigin(cfg.WallClock())})
	h.Handle(progressService, h.serveProgress)
	h.Handle(comparisonService, h.serveComparison)
	h.Handle(divergedService, h.serveDiverged)
	h.Handle(releaseService, h.serveRelease)
	h.Handle(clockService, h.clock.serve)
	h.Handle(levelService, h.members.serveLevel)
	return h
}

func (h *Host) start(ctx context.Context) error {
	if !slices.Contains(h.cfg.peerIDs(), h.cfg.ID) {
		return fmt.Errorf("broker %d is not among the peers %v", h.cfg.ID, h.cfg.peerIDs())
	}
	if (len(h.cfg.Peers) > 1 || h.cfg.Join != "") && h.cfg.Listener == nil {
		return errors.New("a broker with peers needs a Raft address")
	}
	if err := h.dirs.makePath(h.cfg.groupsDir()); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	if locked, err := h.lock.TryLock(); err != nil {
		return fmt.Errorf("cannot lock the data folder: %w", err)
	} else if !locked {
		return fmt.Errorf("the data folder %s is in use by another process", h.cfg.Dir)
	}
	h.space.open()
	id, err := h.members.loadIdentity()
	if err != nil {
		return err
	}
	h.members.identity.Store(id)
	if err := h.openJournal(); err != nil {
		return err
	}
	if err := h.history.open(h.journal.Damage()); err != nil {
		return err
	}
	if err := h.replayJournal(); err != nil {
		return err
	}
	h.dirs.openVolume()
	h.mesh.Listen()
	if err := h.members.enterCluster(ctx); err != nil {
		return err
	}
	h.members.start()
	h.history.renewIfDue() // before any write, since a copy of a folder without a history passes for the original
	h.tasks.Go(h.supervisor.run)
	h.tasks.Go(h.runJournal)
	h.tasks.Go(h.space.watch)
	h.tasks.Go(h.clock.watch)
	h.tasks.Go(h.history.watch)
	h.tasks.Go(h.members.greetContact)
	h.tasks.Go(func() { scrub(h.ctx, h.groups, h.cfg.ScrubPause) })
	return nil
}

// ID returns this broker's id.
func (h *Host) ID() int32 { return h.cfg.ID }

// Failed delivers an error if the broker cannot go on, because it has been
// removed, another process has its id, or its folder belongs to another cluster than its peers'.
func (h *Host) Failed() <-chan error { return h.failed }

// Resign transfers every leadership to an in-sync follower where there is one, and accepts no more
// transfers. It returns early if ctx ends.
func (h *Host) Resign(ctx context.Context) {
	h.supervisor.resigned.Store(true)
	_ = h.groups.each(func(g *Group) error {
		if r := g.replica.Load(); r != nil && ctx.Err() == nil {
			r.transferLeadership(ctx, r.peers())
		}
		return nil
	})
}

// Close stops all groups and releases the folder.
func (h *Host) Close() error { return h.close() }

func (h *Host) shutDown() error {
	h.stop()
	h.claims.anyChanged.Fire() // ends AwaitLeader
	started := h.members.awaitStop()
	h.mesh.Close()
	h.tasks.Wait()
	err := h.groups.each((*Group).Close)
	h.dirs.closeVolume()
	if h.journal != nil {
		err = errors.Join(err, h.journal.Close())
	}
	if err == nil && started && len(h.journal.Streams()) == 0 {
		h.history.close()
	}
	if h.votes.file != nil {
		err = errors.Join(err, h.votes.file.close())
	}
	return errors.Join(err, h.lock.Close())
}

// checkCluster fails the broker if most of its peers belong to another cluster.
func (h *Host) checkCluster() {
	if h.mesh.Foreign() > len(h.members.stored().Addrs)/2 {
		h.failWith(fmt.Errorf("the data folder %s belongs to another cluster than its peers", h.cfg.Dir))
	}
}

// displaced fails the broker because a peer is connected to another process with its id.
func (h *Host) displaced(peer int32) {
	h.failWith(fmt.Errorf("broker %d is connected to another process that runs as broker %d; if the data folder %s is a copy, stop the original first",
		peer, h.cfg.ID, h.cfg.Dir))
}

// Dir returns the path of the data folder, as it was given.
func (h *Host) Dir() string { return h.cfg.Dir }

// DiskFull reports whether this broker refuses records for lack of space.
func (h *Host) DiskFull() bool { return h.space.full.Load() }

// Elections returns how often this broker has become the leader of a group.
func (h *Host) Elections() uint64 { return h.claims.won.Load() }

// LogBytes returns the size of the entries in this broker's log of a group. It
// is false for a BoltLog, and unless the replica is running.
func (h *Host) LogBytes(group GroupID) (int64, bool) {
	if g := h.groups.get(group); g != nil {
		if l := g.Log(); l != nil {
			return l.Bounds().Bytes, true
		}
	}
	return 0, false
}
