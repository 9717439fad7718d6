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
		return fmt.Errorf("cannot read the journal; if the disk cannot, delete it, and the replicas are refilled from their peers: %w", err)
	}
	return nil
}

// replayJournal comes before any group is opened. A log that cannot take its records
// now gets them when it is opened, and the journal stays out of use until then.
func (h *Host) replayJournal() error {
	damage := h.journal.Damage()
	if errors.Is(damage, fs.ErrNotExist) {
		return nil
	}
	err := h.replayStreams()
	// In a copy, or behind damage, records may follow a hole. A log is cut there and
	// goes on at their positions, so they must never be replayed again. A journal that
	// looks empty may not be so on the disk, if the last start ended in its Reset.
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
	// Records are dropped on the word of the folders' names, and a process may have
	// ended between a rename and its sync.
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

// runJournal waits for the level at which no release that ignores the journal can open the
// folder, and until its loss would be noticed.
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
