package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/log"
)

// The broker's journal makes the small appends of all groups durable by one shared sync.
// Each group has the stream with its id. docs/internals/storage.md has the crash argument.

const (
	journalFile = "journal"
	// replayWorkers logs are replayed at a time, since most of that is waiting for syncs.
	replayWorkers = 32
)

func (h *Host) openJournal() (err error) {
	h.journal, err = journal.Open(journal.Config{
		FS: h.cfg.FS, Path: filepath.Join(h.cfg.Dir, journalFile), Capacity: h.cfg.journalBytes,
		Flush: h.flushGroup, Scarce: h.space.scarce.Load, Logger: h.cfg.Logger,
	})
	if err != nil {
		return fmt.Errorf("cannot read the journal; if the disk cannot, delete it, and the replicas are re-replicated from their peers: %w", err)
	}
	return nil
}

// replayJournal must run before any group is opened. A log that cannot take its records now gets them when
// it is opened, and the journal stays out of use until then.
func (h *Host) replayJournal() error {
	damage := h.journal.Damage()
	if errors.Is(damage, fs.ErrNotExist) {
		return nil
	}
	err := h.replayStreams()
	// After a restore or damage, the journal may have holes. A log is truncated at a hole and reuses the
	// positions after it, so reset the journal, or a later replay would overwrite them. Do so even if it
	// looks empty, since the last start may have crashed before its Reset was durable.
	if counts := h.votes.restoreCounts(); counts.Reconciled != counts.Restores || damage != nil {
		if err == nil {
			err = h.space.withReserve(h.journal.Reset)
		}
		if err != nil {
			return fmt.Errorf("cannot replay the journal: %w", err)
		}
	} else if err != nil {
		h.cfg.Logger.Error("cannot replay all of the journal yet", "cause", err)
	}
	return nil
}

func (h *Host) replayStreams() error {
	streams := h.journal.Streams()
	if len(streams) == 0 {
		return nil
	}
	// We release the records of groups that have no folder. So first sync the folders' names, since the
	// last process may have ended between a rename and its sync.
	dirs, err := h.dirs.byGroup(true) // undoSwap may bring one back from the trash
	if err = errors.Join(err, h.dirs.syncNames()); err != nil {
		return err
	}
	var replays errgroup.Group
	replays.SetLimit(replayWorkers)
	for _, id := range streams {
		stream := h.journal.Stream(id)
		if dir, ok := dirs[GroupID(id)]; ok {
			cfg := log.Config{FS: h.cfg.FS, Dir: filepath.Join(dir, logFolder), Journal: stream}
			replays.Go(func() error { return h.space.withReserve(func() error { return log.Replay(cfg) }) })
		} else {
			stream.Release()
		}
	}
	return replays.Wait()
}

// runJournal starts the journal once that is safe. The feature level must keep out releases that would
// ignore it, and the folder's history must record it, so that its loss would be noticed.
func (h *Host) runJournal() {
	for h.FeatureLevel() < formats.Level2 {
		if !notify.Sleep(h.ctx, reviewInterval, nil) {
			return
		}
	}
	for h.history.noteJournal(h.journal) != nil {
		if !notify.Sleep(h.ctx, repairPause, nil) {
			return
		}
	}
	h.journal.Run(h.ctx)
}

// flushGroup syncs a group's log, which releases its journal records. A group that is not
// running releases them when it is opened again or erased.
func (h *Host) flushGroup(id uint64) {
	if r := h.groups.replica(GroupID(id)); r != nil && r.enter() {
		defer r.release()
		r.failIfFatal(r.store.syncThrough(math.MaxUint64))
	}
}
