package replication

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Host runs one broker's replicas. Its methods are safe for concurrent use.
type Host struct {
	cfg      Config
	lock     *flock.Flock
	identity atomic.Pointer[identity]
	votes    voteStore
	history  folderHistory
	journal  *journal.Journal
	mesh     *mesh.Mesh
	claims   claims
	clocks   clocks
	services sync.Map // name to serviceFunc

	appendLimiters sync.Map // node to *turns

	newReplicas newReplicas

	directory  directory
	admit      atomic.Pointer[func(context.Context, JoinRequest) error]
	invitation atomic.Pointer[greeting] // of a member that lists this blank broker

	copyRate        *rate.Limiter
	checkpointSlots chan struct{} // bounds background checkpoints
	transferSlots   chan struct{} // bounds handovers for balance
	preVoteSlots    chan struct{} // bounds canvasses for elections
	seekers         atomic.Int32  // replicas without a leader
	space           space
	resigned        atomic.Bool

	mu      sync.RWMutex
	groups  map[GroupID]*Group
	erasing map[GroupID]bool

	agenda reviewQueue
	wake   chan struct{} // asks the supervisor for a round
	failed chan error
	ctx    context.Context
	stop   context.CancelFunc
	tasks  sync.WaitGroup
	close  func() error
}

// Start locks the data folder and connects to the peers. With a new folder it
// blocks until it finds or has joined the cluster, or until all peers are there to
// found one. It closes cfg.Listener on failure and at Close.
func Start(ctx context.Context, cfg Config) (*Host, error) {
	cfg = cfg.withDefaults()
	h := &Host{
		cfg:             cfg,
		directory:       directory{heard: map[int32]string{}, following: map[int32]bool{}},
		votes:           voteStore{boot: cfg.FS.Boot()},
		clocks:          clocks{peers: map[int32]time.Time{}, changed: make(chan struct{}, 1)},
		erasing:         map[GroupID]bool{},
		lock:            flock.New(filepath.Join(cfg.Dir, "lock")),
		claims:          newClaims(cfg.ID),
		copyRate:        rate.NewLimiter(rate.Limit(cfg.CopyRate), snapshotChunkBytes),
		checkpointSlots: make(chan struct{}, 2),
		preVoteSlots:    make(chan struct{}, 16),
		transferSlots:   make(chan struct{}, 32),
		groups:          map[GroupID]*Group{},
		wake:            make(chan struct{}, 1),
		failed:          make(chan error, 1),
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.clocks.last.Store(&clockReading{own: atOrigin(cfg.WallClock())})
	h.close = sync.OnceValue(h.shutDown)
	h.mesh = mesh.New(mesh.Config{
		ID: cfg.ID, Listener: cfg.Listener, Dial: cfg.Dial, Logger: cfg.Logger,
		Greeted:   h.serveGreeting,
		Introduce: h.tellGenerations, Introduced: h.hearGenerations, Displaced: h.displaced,
		Serve:   h.serve,
		Changed: func() { h.reviewAll(); notify.Poke(h.clocks.changed) },
	})
	h.Handle(progressService, h.serveProgress)
	h.Handle(comparisonService, h.serveComparison)
	h.Handle(divergedService, h.serveDiverged)
	h.Handle(releaseService, h.serveRelease)
	h.Handle(clockService, h.serveClock)
	h.Handle(levelService, h.serveLevel)
	if err := h.start(ctx); err != nil {
		_ = h.Close()
		return nil, err
	}
	return h, nil
}

func (h *Host) start(ctx context.Context) error {
	if !slices.Contains(h.cfg.peerIDs(), h.cfg.ID) {
		return fmt.Errorf("broker %d is not among the peers %v", h.cfg.ID, h.cfg.peerIDs())
	}
	if (len(h.cfg.Peers) > 1 || h.cfg.Join != "") && h.cfg.Listener == nil {
		return errors.New("a broker with peers needs a Raft address")
	}
	if err := vfs.MkdirAll(h.cfg.FS, h.groupsDir()); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	if locked, err := h.lock.TryLock(); err != nil {
		return fmt.Errorf("cannot lock the data folder: %w", err)
	} else if !locked {
		return fmt.Errorf("the data folder %s is in use by another process", h.cfg.Dir)
	}
	h.openSpace()
	id, err := h.openVotes()
	if err != nil {
		return err
	}
	h.identity.Store(id)
	if err := h.openJournal(); err != nil {
		return err
	}
	if err := h.openHistory(); err != nil {
		return err
	}
	if err := h.replayJournal(); err != nil {
		return err
	}
	h.newReplicas.open(h)
	h.mesh.Listen()
	if err := h.enterCluster(ctx); err != nil {
		return err
	}
	h.mesh.Join(mesh.ClusterID(h.identity.Load().Cluster))
	h.directory.mu.Lock()
	h.directory.connected = true
	h.connect()
	h.directory.mu.Unlock()
	h.tasks.Go(h.supervise)
	h.tasks.Go(h.runJournal)
	h.tasks.Go(h.watchSpace)
	h.tasks.Go(h.watchClocks)
	h.tasks.Go(h.watchHistory)
	h.tasks.Go(h.greetContact)
	h.tasks.Go(h.scrub)
	return nil
}

// ID returns this broker's id.
func (h *Host) ID() int32 { return h.cfg.ID }

// ClusterID returns the id that the cluster drew when it was founded.
func (h *Host) ClusterID() string {
	return base64.RawURLEncoding.EncodeToString(h.identity.Load().Cluster[:])
}

// Folder returns the data folder's id. A folder that is emptied, or that loses
// its votes, gets a new one.
func (h *Host) Folder() string { return h.identity.Load().Folder }

// Founders returns the Folder that each broker had at the founding.
func (h *Host) Founders() map[int32]string { return maps.Clone(h.identity.Load().Founders) }

// Alive reports whether a broker is this one, or one that answers.
func (h *Host) Alive(node int32) bool { return h.mesh.Alive(node) }

// Failed delivers an error if the broker cannot go on, because it has been
// removed, another process has its id, or its folder belongs to another cluster than its peers'.
func (h *Host) Failed() <-chan error { return h.failed }

// Resign hands every leadership to an in-sync follower where there is one, and
// takes no more. It returns early if ctx ends.
func (h *Host) Resign(ctx context.Context) {
	h.resigned.Store(true)
	_ = h.eachGroup(func(g *Group) error {
		if r := g.replica.Load(); r != nil && ctx.Err() == nil {
			r.transferLeadership(ctx, r.peers())
		}
		return nil
	})
}

// Close stops all groups and releases the folder.
func (h *Host) Close() error { return h.close() }

func (h *Host) shutDown() error {
	h.directory.mu.Lock()
	h.mu.Lock()
	h.stop()
	h.mu.Unlock()
	h.directory.mu.Unlock()
	h.mesh.Close()
	h.tasks.Wait()
	err := h.eachGroup((*Group).Close)
	h.newReplicas.closeVolume()
	if h.journal != nil {
		err = errors.Join(err, h.journal.Close())
	}
	if err == nil && h.directory.connected && len(h.journal.Streams()) == 0 {
		h.closeHistory()
	}
	if h.votes.file != nil {
		err = errors.Join(err, h.votes.file.close())
	}
	return errors.Join(err, h.lock.Close())
}

// eachGroup runs do on several groups at a time, and returns the first error.
func (h *Host) eachGroup(do func(*Group) error) error {
	var all errgroup.Group
	all.SetLimit(64)
	for _, g := range h.listGroups(nil) {
		all.Go(func() error { return do(g) })
	}
	return all.Wait()
}

func (h *Host) listGroups(into []*Group) []*Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.AppendSeq(into, maps.Values(h.groups))
}

func (h *Host) group(id GroupID) *Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.groups[id]
}

func (h *Host) displaced(witness int32) {
	h.failWith(fmt.Errorf("broker %d is connected to another process that runs as broker %d; if the data folder %s is a copy, stop the original first",
		witness, h.cfg.ID, h.cfg.Dir))
}
