package replication

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/raftwood/raftwood/log"
)

// repairPause is the time between attempts to restart a replica whose disk fails.
const repairPause = time.Second

// The Group methods in this file need g.lifecycle, except repair, which takes it.

// start runs the replica from its folder, bootstraps it, or leaves it empty. An error means a failing disk
// or an unknown format, and for those no data is set aside.
func (g *Group) start() error {
	defer g.requestReview()
	if err := g.undoSwap(); err != nil {
		return err
	}
	if err := g.host.cfg.FS.RemoveAll(g.dir + snapshotSuffix); err != nil {
		return err
	}
	if err := g.host.cfg.FS.RemoveAll(g.dir + trashSuffix); err != nil {
		return err
	}
	s, c, err := g.load()
	lost := errors.Is(err, fs.ErrNotExist) || errors.Is(err, log.ErrDamaged)
	if err != nil && !lost {
		return err
	}
	// A replica stores a term before it votes or appends. Without that record, it either never took part
	// or has lost its hard state.
	neverTookPart := g.hardState.history == votesUnrecorded && g.cfg.Bootstrap && g.host.dirs.isMissing(g.dir+damagedSuffix)
	switch {
	case lost && neverTookPart:
		return g.bootstrap(g.cfg.Voters)
	case lost && g.mayUsePlaceholder():
		return g.startPlaceholder(err)
	case lost:
		return g.setAside(err)
	case s.last.index == bootstrapIndex && (neverTookPart || g.mayUsePlaceholder() && g.hardState.recovering()):
		_ = s.Close() // its files may never have been synced
		return g.bootstrap(s.last.configuration.voters)
	case g.hardState.history == votesRecorded:
		return g.run(s, c)
	case g.isAlone(s.last.configuration.voters):
		// A crash may have left its bootstrap unsynced, and we may no longer bootstrap it again.
		if err := syncFolder(g.host.cfg.FS, g.dir); err != nil {
			return errors.Join(err, s.Close())
		}
		return g.run(s, c)
	default:
		_ = s.Close()
		return g.setAside(errors.New("its term and vote are lost"))
	}
}

// mayUsePlaceholder reports whether the replica is one of several voters, and comes from a hot backup.
func (g *Group) mayUsePlaceholder() bool {
	return g.hardState.history == votesRecorded && g.hardState.uncleanReason() == hotBackup && g.cfg.Storage != BoltLog &&
		len(g.cfg.Voters) > 1 && slices.Contains(g.cfg.Voters, g.host.cfg.ID)
}

// startPlaceholder replaces an unusable backup, such as one made during a compaction, with a newly
// bootstrapped replica. That is equivalent to a backup from the group's first moment. So unlike an empty
// replica it can vote, and help the most complete one to lead. It never campaigns.
func (g *Group) startPlaceholder(cause error) error {
	if g.hardState.isPlaceholder() && !g.host.dirs.isMissing(g.dir+damagedSuffix) {
		// This folder is left from an earlier attempt. It must not replace the backup that was set aside,
		// which may be the only one.
		if err := g.host.cfg.FS.RemoveAll(g.dir); err != nil {
			return err
		}
	}
	if err := g.setAside(cause); err != nil || !g.host.dirs.isMissing(g.dir) {
		return err
	}
	g.hardState.setRecovering(true, anyPartner)
	if err := g.hardState.flush(); err != nil {
		return err
	}
	return g.bootstrap(g.cfg.Voters)
}

// undoSwap brings back a replica that had made way for a snapshot, if a crash or an error kept
// the snapshot from taking its place.
func (g *Group) undoSwap() error {
	d := g.host.dirs
	if !d.isMissing(g.dir) || d.isMissing(g.dir+trashSuffix) || d.isMissing(g.dir+snapshotSuffix) {
		return nil
	}
	return d.restore(g.dir, trashSuffix)
}

func (g *Group) load() (*store, checkpoint, error) {
	c, err := readCheckpoint(g.host.cfg.FS, g.dir)
	if err == nil {
		// We will drop entries that the checkpoint covers. So first sync its name, since the last process
		// may have ended between a rename and its sync.
		err = errors.Join(g.host.cfg.FS.SyncDir(g.dir), g.host.dirs.syncNames())
	}
	if err != nil {
		return nil, c, err
	}
	entries, err := g.openLog()
	if err != nil {
		return nil, c, err
	}
	if g.hardState.uncleanReason() == hotBackup {
		c, err = g.fitCheckpoint(c, entries.Bounds())
	}
	var s *store
	if err == nil {
		s, err = openStore(entries, c.logEnd)
	}
	if err != nil {
		_ = entries.Close()
		return nil, c, err
	}
	return s, c, nil
}

func (g *Group) run(s *store, c checkpoint) error {
	g.hardState.follow(s.last.term(), g.host.cfg.ID)
	var r *replica
	var err error
	switch reason := g.hardState.uncleanReason(); {
	case reason == lostCache:
		g.logger.Warn("the machine went down with records in its write cache; this replica's vote waits until it has caught up")
	case reason.restored():
		err = g.hardState.flush() // a missing hard state would count as clean after Host.Reconciled
	}
	if err == nil {
		r, err = startReplica(g, s, c)
	}
	if err != nil {
		_ = s.Close()
		return err
	}
	g.hardState.history = votesRecorded
	g.empty.Store(false)
	g.offline.Store(false)
	g.replica.Store(r)
	if r.restores != g.host.votes.restoreCounts().Restores {
		r.fail(errRestored) // a restore was found as it started, so it could never become clean
	}
	return nil
}

func (g *Group) isAlone(voters []int32) bool { return len(voters) == 1 && voters[0] == g.host.cfg.ID }

// setAside takes a stopped replica's data out of use.
func (g *Group) setAside(cause error) error {
	g.discardSnapshot()
	_ = log.Replay(g.logConfig(g.dir)) // only so that the operator finds the log complete
	if g.isAlone(g.voters) {
		g.logger.Error("the only known replica is damaged or lost, and stays offline unless another broker leads its group", "folder", g.dir, "cause", cause)
		g.empty.Store(true) // accept a snapshot, in case the group has gained voters since
		g.offline.Store(false)
		return nil
	}
	suffix := damagedSuffix
	if diverged, ok := errors.AsType[divergence](cause); ok {
		suffix = diverged.suffix()
	}
	if err := g.host.dirs.moveAside(g.dir, suffix); err != nil {
		return err
	}
	g.stream().Release()
	if errors.Is(cause, fs.ErrNotExist) {
		g.logger.Info("the replica is missing, and will be re-replicated from its peers", "cause", cause)
	} else {
		g.logger.Error("set the replica aside, to be re-replicated from its peers", "folder", g.dir+suffix, "cause", cause)
	}
	g.empty.Store(true)
	g.offline.Store(false)
	return nil
}

func (g *Group) stop() error {
	r := g.replica.Swap(nil)
	if r == nil {
		return nil
	}
	r.halt()
	r.noteCommit()
	g.voters = r.configuration().voters
	if err := r.store.Close(); err != nil || !g.hardState.hasCached() {
		return err
	}
	return g.hardState.noteSynced()
}

// repair replaces a replica that has failed, or retries one that is offline.
func (g *Group) repair() {
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	var err error
	switch r := g.replica.Load(); {
	case g.closed:
	case r != nil && r.ctx.Err() != nil:
		err = g.replace(r, context.Cause(r.ctx))
	case g.offline.Load():
		err = g.restart()
	}
	if err != nil {
		g.logger.Error("cannot start the replica", "cause", err)
	}
}

func (g *Group) replace(r *replica, cause error) error {
	g.offline.Store(true)
	g.discardSnapshot()
	_ = g.stop() // it has failed already
	switch {
	case g.outdated.Load():
		g.offline.Store(false)
		return nil
	case errors.Is(cause, log.ErrDamaged):
		g.pendingFault.damage = cause
	case errors.Is(cause, log.ErrFailed) && r.cache.countedAt.isSet():
		g.pendingFault.unsyncedIndex = r.store.end().index
	}
	g.logger.Warn("restarting the replica", "cause", cause)
	return g.restart()
}

// pendingFault is what a failed replica knew and its files do not show.
type pendingFault struct {
	damage error
	// unsyncedIndex is the last entry that write caching may have acknowledged before a sync failed.
	// Opening the log writes its unsynced entries again, but only those still in the page cache.
	unsyncedIndex uint64
}

func (g *Group) restart() error {
	if counted := g.pendingFault.unsyncedIndex; counted != 0 {
		entries, err := g.openLog()
		if err == nil {
			switch {
			case entries.Bounds().NextIndex > counted:
			case g.isAlone(g.voters):
				err = g.hardState.noteCacheLost()
			default:
				g.pendingFault.damage = errors.New("a failed sync has lost acknowledged entries")
			}
			err = errors.Join(err, entries.Close())
		}
		if err != nil && !errors.Is(err, log.ErrDamaged) {
			return err
		}
		g.pendingFault.unsyncedIndex = 0
	}
	if damage := g.pendingFault.damage; damage != nil {
		if err := g.setAside(damage); err != nil {
			return err
		}
		g.pendingFault = pendingFault{}
		return nil
	}
	return g.start()
}
