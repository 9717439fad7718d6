package replication

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// Group is this broker's part in one Raft group. It outlives its replica, which is replaced after a fault
// or a snapshot install.
type Group struct {
	host      *Host
	cfg       GroupConfig
	dir       string
	logger    *slog.Logger
	placement atomic.Pointer[Placement]
	settings  atomic.Pointer[Settings]

	replica    atomic.Pointer[replica]    // nil unless running
	empty      atomic.Bool                // has no data, and waits for a snapshot
	offline    atomic.Bool                // could not start; the supervisor retries
	leaseGrant atomic.Pointer[leaseGrant] // nil before the first append
	readInTerm atomic.Uint64              // see ExpectReaders
	// outdated is set for good once a replica has stopped at an ErrUnknownEntry.
	outdated atomic.Bool

	lifecycle    iolock.Mutex // held to start and stop replicas, and guards the fields below
	closed       bool
	hardState    *hardState
	snapshot     *incomingSnapshot
	pendingFault pendingFault
	voters       []int32 // as the last replica to stop knew them, or else as configured
	termJumped   bool    // a Force has jumped to a later term, and then failed

	snapshotActiveAt instant // when the incoming snapshot last made progress; unset without one

	repairing, rejoining, abandoning job
}

// Open starts this broker's replica of a group. If the replica is new to the group, or its data is lost or
// damaged, it opens empty and is re-replicated from the leader.
func (h *Host) Open(cfg GroupConfig) (*Group, error) {
	cfg.Voters = slices.Clone(cfg.Voters)
	cfg.PromptCommit = cfg.PromptCommit || cfg.Storage == BoltLog
	cfg.Bootstrap = cfg.Bootstrap && slices.Contains(cfg.Voters, h.cfg.ID)
	if err := checkMembers(cfg.Voters, nil); err != nil {
		return nil, fmt.Errorf("group %s: %w", cfg.Name, err)
	}
	dir, err := h.dirs.pathOf(cfg)
	if err != nil {
		return nil, err
	}
	g := &Group{host: h, cfg: cfg, dir: dir, voters: cfg.Voters, logger: h.cfg.Logger.With("group", cfg.Name)}
	g.settings.Store(&cfg.Settings)
	g.placement.Store(new(Placement))

	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	if err := h.groups.add(g); err != nil {
		return nil, err
	}
	if g.hardState, err = h.votes.load(cfg.ID); err == nil {
		err = g.start()
	}
	if err != nil {
		g.closed = true
		h.groups.remove(cfg.ID)
		return nil, fmt.Errorf("group %s: %w", cfg.Name, err)
	}
	return g, nil
}

// Log returns the log, for reading and rolling. It includes uncommitted
// entries. It is nil for a BoltLog and while the replica is not running, and a
// restart of the replica closes it.
func (g *Group) Log() *log.Log {
	if r := g.replica.Load(); r != nil {
		return r.segments
	}
	return nil
}

// Now is Host.Now.
func (g *Group) Now() time.Time { return g.host.Now() }

// Configure changes the settings.
func (g *Group) Configure(settings Settings) {
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	g.settings.Store(&settings)
	if segments := g.Log(); segments != nil {
		segments.SetLimits(g.limits())
	}
}

// Close stops the replica, and keeps its data.
func (g *Group) Close() error {
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	if g.closed {
		return nil
	}
	g.closed = true
	g.discardSnapshot()
	defer g.host.groups.remove(g.cfg.ID)
	return g.stop()
}

// Delete stops the replica, and deletes its data.
func (g *Group) Delete() error {
	_ = g.Close() // what it failed to sync is about to go
	return g.host.erase(g.cfg.ID, g.dir)
}

// serve answers a peer's call. m.Head starts after the envelope.
func (g *Group) serve(from int32, env envelope, m mesh.Message) (peerStatus, error) {
	if m.Kind >= callSnapshotBegin {
		return g.serveSnapshot(from, env, m)
	}
	r := g.acquire()
	if r == nil {
		if g.empty.Load() {
			return peerStatus{Presence: replicaEmpty}, nil
		}
		return peerStatus{Presence: replicaAbsent}, nil
	}
	defer r.release()
	if (m.Kind == callVote || m.Kind == callStatus) && g.hardState.refusesCandidate(from) {
		return peerStatus{Presence: replicaAbsent}, nil
	}
	switch m.Kind {
	case callAppend:
		g.grantLease(from, env.Term)
		return r.serveAppend(from, env, m)
	case callVote:
		s, err := r.serveVote(from, env)
		if err == nil && s.OK {
			err = r.awaitRelease(env.Term, from)
		}
		return s, err
	case callStatus:
		return r.status(from, env.LogTerm), nil
	case callRejoin:
		return r.serveRejoin(from, env), nil
	case callTimeoutNow:
		return r.serveTimeoutNow(env), nil
	case callSetAside:
		return r.serveSetAside(from, env.Index), nil
	case callDropHead:
		return peerStatus{Presence: replicaRunning}, r.dropHead(env.Index)
	default:
		return peerStatus{}, fmt.Errorf("call %d is unknown", m.Kind)
	}
}

// acquire returns the running replica, or nil. Its files stay open until release.
func (g *Group) acquire() *replica {
	if r := g.replica.Load(); r != nil && r.enter() {
		return r
	}
	return nil
}
