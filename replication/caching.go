package replication

import (
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/log"
)

// Write caching lets a replica acknowledge records before it has synced them, so a power cut can make it
// forget what it acknowledged. Three rules limit the harm to those records. docs/internals/replication.md
// has the argument.
//
//   - A replica notes in its hard state that it has such records. If it finds that note after a reboot of
//     the machine, it is unclean until it has caught up.
//   - The votes of unclean replicas count only in an unclean election, which is held when there is no
//     clean majority. See preVote.
//   - The winner of an unclean election skips the offsets that lost records may have had.

const (
	// A batch that reaches a multiple of syncedEvery offsets is always synced. So all lost records lie
	// before the next multiple after the log's end.
	syncedEvery = 10_000_000
	// cacheIdleTime is how long a log is idle before we sync it. By then Linux has written it back anyway.
	cacheIdleTime = 30 * time.Second
)

// writeCache tracks the entries that a replica has acknowledged without a sync.
type writeCache struct {
	mu        iolock.Mutex  // held while the note in the hard state changes
	mustSync  atomic.Uint64 // the last entry that may not be cached
	countedAt instant       // when an unsynced entry was last acknowledged
	flushing  job
}

// mayCache reports whether write caching applies to an entry.
func (r *replica) mayCache(e log.Entry) bool {
	return e.Count > 0 && e.Offset+int64(e.Count) < nextSyncedOffset(e.Offset) && (r.cfg.AlwaysSync == nil || !r.cfg.AlwaysSync(e))
}

func nextSyncedOffset(after int64) int64 { return (after/syncedEvery + 1) * syncedEvery }

// makeDurable must return before this replica counts toward an entry's commit. It syncs the log through
// index, unless write caching applies.
func (r *replica) makeDurable(index uint64) error {
	if r.settings.Load().WriteCaching {
		synced := r.store.Bounds().SyncedIndex
		if index < synced || min(index, r.cache.mustSync.Load()) < synced && r.countUnsynced() == nil {
			return nil
		}
	}
	err := r.store.persistThrough(index)
	r.failIfFatal(err)
	return err
}

// countUnsynced returns nil once an unsynced entry may be acknowledged.
func (r *replica) countUnsynced() error {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	r.cache.countedAt.mark()
	if r.host.FeatureLevel() < formats.Level2 {
		return nil
	}
	return r.hardState.noteCached()
}

func (r *replica) cacheIsIdle() bool {
	return !r.cache.countedAt.within(r.host.cfg.cacheIdleTime) && r.hardState.hasCached()
}

// flushCache syncs an idle log, so that a later power cut leaves the replica clean.
func (r *replica) flushCache() {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	if !r.cacheIsIdle() {
		return
	}
	err := r.store.syncThrough(r.store.end().index)
	if r.failIfFatal(err); err == nil {
		_ = r.hardState.noteSynced() // the next flush of the hard state tries again
	}
}

// gapAt returns the first entry of a term whose leader may lack committed records. It skips their offsets.
// Being first, it is committed before any replica becomes clean again.
func (r *replica) gapAt(offset int64, term uint64) log.Entry {
	e := log.Entry{Kind: KindProposal, Term: term, Offset: offset, Count: int32(nextSyncedOffset(offset) - offset), Time: -1}
	e.Data = r.cfg.Gap(e)
	e.Sum = log.Checksum(e.Data)
	r.logger.Error("a power cut or a restore may have taken acknowledged records, so their offsets are skipped", "from", offset, "next", offset+int64(e.Count))
	return e
}

// hasCached reports whether the replica has acknowledged unsynced entries since the machine booted.

func (v *hardState) hasCached() bool { return v.current().CachedIn == v.votes.boot }

func (v *hardState) noteCached() error { return v.replaceCachedIn(0, v.votes.boot) }
func (v *hardState) noteSynced() error { return v.replaceCachedIn(v.votes.boot, 0) }

// noteCacheLost makes the replica unclean, as a power cut would.
func (v *hardState) noteCacheLost() error { return v.replaceCachedIn(v.votes.boot, ^v.votes.boot) }

func (v *hardState) replaceCachedIn(old, boot uint64) error {
	v.update(func(state *voteRecord) {
		if state.CachedIn == old {
			state.CachedIn = boot
		}
	})
	return v.flush()
}
