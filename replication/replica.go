package replication

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/log"
)

// maxBatchEntries bounds the entries in one append, on disk or on the wire.
const maxBatchEntries = 256

var errStopped = errors.New("the replica has stopped")

// replica is one incarnation of Raft over a group's files.
type replica struct {
	*Group
	store       *store
	segments    *log.Log // the store's log, unless that is Bolt
	raft        *raftAdapter
	started     time.Time
	incarnation uint64
	restores    uint64 // the data folder's count of restores when the replica started

	// ctx ends when the replica stops or fails, with the fault as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc
	inUse  iolock.RWMutex // held for reading from enter to release, and by halt for good

	leaderTerm atomic.Pointer[leaderTerm] // nil unless Raft leads
	damage     atomic.Pointer[error]      // found, and not yet acted on
	cache      writeCache
	blocked    blockedState

	proposedConfiguration  atomic.Pointer[configuration] // for the change that Raft was last asked for
	committedConfiguration atomic.Pointer[configuration] // the last one applied

	verifying      iolock.Mutex                   // held during verifyLeader
	verified       atomic.Pointer[verifiedLeader] // the last one
	recordedCommit atomic.Uint64                  // see commitRecord

	receiving iolock.Mutex // held while a leader's append is served
	ownBatch  []log.Entry  // scratch for Raft's main goroutine

	headers       headerQueue
	applying      iolock.Mutex // held for every call of the state machine
	applied       logEnd
	appliedIndex  atomic.Uint64
	unsavedWeight atomic.Int64

	saving       iolock.Mutex // held while a checkpoint is stored
	savedIndex   uint64
	earlierIndex uint64 // of the earlier checkpoint; 0 until that has been read
	savedBytes   atomic.Int64

	rewriting     iolock.RWMutex // held by a rewrite, and for reading while a snapshot is sent
	snapshotToken uint64         // changes with each rewrite

	election                            election
	checkpointing, settingAside, moving job
}

func startReplica(g *Group, s *store, c checkpoint) (*replica, error) {
	if err := g.cfg.Machine.Restore(c.state); err != nil {
		return nil, err
	}
	r := &replica{
		Group:         g,
		store:         s,
		started:       time.Now(),
		incarnation:   newToken(),
		restores:      g.host.votes.restoreCounts().Restores,
		applied:       c.logEnd,
		savedIndex:    c.index,
		snapshotToken: newToken(),
	}
	r.segments, _ = s.entryLog.(*log.Log)
	g.host.clock.noteEntry(s.last.appendedAt)
	r.appliedIndex.Store(c.index)
	r.committedConfiguration.Store(c.configuration)
	r.checkpointing.began = r.started
	committed, err := g.host.votes.loadCommit(g.cfg.ID, s.last)
	if err != nil {
		return nil, err
	}
	r.recordedCommit.Store(committed)
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	if r.raft, err = startRaft(r); err != nil {
		r.cancel(err)
		return nil, err
	}
	return r, nil
}

// configuration returns the latest configuration, which may not be committed yet.
func (r *replica) configuration() *configuration { return r.store.configuration.Load() }

// peers returns the voters other than this replica, in order of preference.
func (r *replica) peers() []int32 { return without(r.configuration().voters, r.host.cfg.ID) }

func (r *replica) hasQuorum(up func(node int32) bool) bool { return r.configuration().hasQuorum(up) }

// enter keeps the replica's files open until release. It is false once the replica is stopping.
func (r *replica) enter() bool { return r.ctx.Err() == nil && r.inUse.TryRLock() }

func (r *replica) release() { r.inUse.RUnlock() }

// fail stops the replica from serving and answering at once, and leaves the rest to Group.repair.
func (r *replica) fail(cause error) {
	r.cancel(cause)
	if t := r.leaderTerm.Load(); t != nil {
		t.endSession()
	}
	r.requestReview()
}

// failIfFatal stops the replica if err shows that its log cannot be trusted.
// After other errors, such as a full disk, the log is as it was.
func (r *replica) failIfFatal(err error) {
	if errors.Is(err, log.ErrDamaged) || errors.Is(err, log.ErrFailed) || errors.Is(err, errOutOfSequence) {
		r.fail(err)
	}
}

// halt returns when nothing uses the replica any more.
func (r *replica) halt() {
	r.fail(errStopped)
	r.raft.stop()
	r.inUse.Lock()
}
