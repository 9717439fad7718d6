package replication

import (
	"errors"

	"github.com/raftwood/raftwood/log"
)

// storeOwn writes count entries that Raft has numbered as leader, from index first on. Each is the next
// queued proposal, or a no-op if there is none. After an unclean election, the term's opening entry comes
// before those.
func (r *replica) storeOwn(first, term uint64, count int) error {
	var session *LeaderSession
	var proposals []*Proposal
	end, now := r.store.end(), r.Now().UnixNano()
	holdClock := r.settings.Load().HoldClock
	var opening []log.Entry
	if t := r.leaderTerm.Load(); t != nil {
		if end.term() < t.term {
			opening = t.openingEntries(end.offset)
		}
		if session = t.session.Load(); session != nil {
			proposals = session.take(count - len(opening))
		}
	}
	entries := r.ownBatch[:0]
	for i := range count {
		e := log.Entry{Kind: kindNoOp, Time: -1, Sum: log.Checksum(nil)}
		if i < len(opening) {
			e = opening[i]
		} else if i-len(opening) < len(proposals) {
			e = proposals[i-len(opening)].entry
		}
		if e.Count == 0 {
			e.Offset = end.offset
		}
		if e.AppendedAt == 0 && (e.Count > 0 || !holdClock) {
			e.AppendedAt = now
		}
		e.Index, e.Term, e.AppendedAt = first+uint64(i), term, max(e.AppendedAt, end.appendedAt)
		end.offset, end.appendedAt = e.Offset+int64(e.Count), e.AppendedAt
		entries = append(entries, e)
	}
	err := r.appendEntries(entries)
	clear(entries)
	r.ownBatch = entries
	if session != nil {
		session.stored(proposals, first+uint64(len(opening)), err)
	}
	return err
}

func (r *replica) appendEntries(entries []log.Entry) error {
	for _, e := range entries {
		if !r.mayCache(e) {
			r.cache.mustSync.Store(e.Index)
		}
	}
	r.host.history.noteChange()
	err := r.hardState.flush()
	if err == nil {
		err = r.appendWithinSpace(entries)
	}
	if err != nil {
		r.host.space.noteRefusal(err)
		r.election.refused(err, r.logger)
		r.failIfFatal(err)
	} else if m, ok := r.cfg.Machine.(HeaderApplier); ok && len(r.configuration().voters) > 1 {
		// An entry's checksum is verified by the followers. A sole voter sends nothing, so it keeps no
		// headers and reads its entries back.
		r.headers.add(entries, m)
	}
	return err
}

// truncateTail removes the entries from an index on, which conflict with the leader's. If one of them is
// committed, the replica has diverged and fails instead.
func (r *replica) truncateTail(from uint64) error {
	end := r.store.end()
	var err error = end.divergenceAt(from)
	if from > r.committedIndex() {
		r.headers.dropFrom(from)
		err = r.withReserve(func() error { return r.store.truncateTail(from) })
	}
	if err != nil {
		r.fail(err)
	} else if kept := r.store.end().offset; kept < end.offset {
		r.logger.Warn("dropped records that the new leader lacks, and that were not known to be committed", "from", kept, "to", end.offset)
	}
	return err
}

// mayUseReserve reports whether an entry may be written into the disk reserve: it is Raft's own, the
// controller's, or a command that may delete records.
func (r *replica) mayUseReserve(e log.Entry) bool {
	return e.Kind != KindProposal || e.Count == 0 && r.cfg.Storage != StateLog
}

var errExhausted = errors.New("the disk has no room beside its reserve")

// appendWithinSpace appends entries, and uses the disk reserve only as far as their kinds allow.
func (r *replica) appendWithinSpace(entries []log.Entry) error {
	write := func() error { return r.store.appendEntries(entries) }
	essential, term := 0, r.store.end().term()
	for _, e := range entries {
		if r.mayUseReserve(e) || e.Term != term { // a term may begin with a gap
			essential++
		}
		term = e.Term
	}
	switch {
	case essential == len(entries):
		return r.withReserve(write)
	case r.host.space.exhausted.Load() && (essential == 0 || r.host.space.reserve.isLow()):
		return errExhausted
	case essential > 0 && r.cfg.Storage == RecordLog:
		// A follower cannot take a command that frees space without the records before it, so a mixed
		// batch may use half of the reserve.
		return r.host.space.borrow(reserveBytes/2, write)
	}
	return write()
}

// withReserve leaves reserveFloor untouched for a coordinator's group, whose writes free little space.
func (r *replica) withReserve(write func() error) error {
	if r.cfg.Storage == StateLog {
		return r.host.space.borrow(reserveFloor, write)
	}
	return r.host.space.withReserve(write)
}
