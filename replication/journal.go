package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"strconv"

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
			err = h.withReserve(h.journal.Reset)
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
	dirs, err := h.replicaDirs()
	if err = errors.Join(err, h.cfg.FS.SyncDir(h.groupsDir())); err != nil {
		return err
	}
	var replays errgroup.Group
	replays.SetLimit(replayWorkers)
	for _, id := range streams {
		stream := h.journal.Stream(id)
		if dir, ok := dirs[GroupID(id)]; ok {
			cfg := log.Config{FS: h.cfg.FS, Dir: filepath.Join(dir, logFolder), Journal: stream}
			replays.Go(func() error { return h.withReserve(func() error { return log.Replay(cfg) }) })
		} else {
			stream.Release()
		}
	}
	return replays.Wait()
}

// replicaDirs returns each group's folder. That is the trash if there is no other,
// since undoSwap may bring it back.
func (h *Host) replicaDirs() (map[GroupID]string, error) {
	names, err := h.cfg.FS.ReadDir(h.groupsDir())
	dirs := map[GroupID]string{}
	for _, name := range names {
		match := folderPattern.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		if id, err := strconv.ParseUint(match[1], 10, 64); err == nil && (match[2] == "" || match[2] == trashSuffix && dirs[GroupID(id)] == "") {
			dirs[GroupID(id)] = filepath.Join(h.groupsDir(), name)
		}
	}
	return dirs, err
}

// runJournal waits for the level at which no release that ignores the journal can open the
// folder, and until its loss would be noticed.
func (h *Host) runJournal() {
	for h.FeatureLevel() < formats.Level2 {
		if !notify.Sleep(h.ctx, reviewInterval, nil) {
			return
		}
	}
	for h.noteJournal() != nil {
		if !notify.Sleep(h.ctx, repairPause, nil) {
			return
		}
	}
	h.journal.Run(h.ctx)
}

// noteJournal creates the journal, and records that the folder has one.
func (h *Host) noteJournal() error {
	f := &h.history
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.record.Journaled && !f.record.Closed {
		return nil
	}
	if err := h.journal.Reset(); err != nil {
		return err
	}
	f.record.Journaled = true
	err := h.renew(false)
	if err != nil {
		f.record.Journaled = false
	}
	return err
}

// flushGroup syncs a group's log, which releases its records. One that is not running
// releases them when it is opened again or erased.
func (h *Host) flushGroup(id uint64) {
	if g := h.group(GroupID(id)); g != nil {
		if r := g.replica.Load(); r != nil && r.enter() {
			defer r.users.Done()
			r.failIfFatal(r.store.syncThrough(math.MaxUint64))
		}
	}
}

func (g *Group) stream() journal.Stream { return g.host.journal.Stream(uint64(g.cfg.ID)) }

// adoptCopy puts the folder that was made beside the replica's in its place, which must be
// free. It drops the last replica's records, of which a damaged one would count against the new.
func (g *Group) adoptSnapshotDir() error {
	h := g.host
	if err := h.cfg.FS.Rename(g.dir+snapshotSuffix, g.dir); err != nil {
		return err
	}
	if err := h.cfg.FS.SyncDir(h.groupsDir()); err != nil {
		return err
	}
	g.stream().Release()
	return nil
}

// asLogDamage makes the loss of a replica's records in the journal count as damage to its log.
func asLogDamage(err error) error {
	if errors.Is(err, journal.ErrDamaged) {
		return errors.Join(err, log.ErrDamaged)
	}
	return err
}
