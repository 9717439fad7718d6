package replication

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/log"
)

// readBytes bounds one read of a scan, unless a single entry is larger. Its copy
// then stays in the processor's cache.
const readBytes = 256 << 10

// store is a replica's log together with the table of its terms. Only Raft's
// main goroutine appends and truncates.
type store struct {
	entryLog

	mu   sync.RWMutex
	last logEnd
	// configuration is that of last, for readers that take no lock.
	configuration atomic.Pointer[configuration]

	appending, syncing, scanning stopwatch
}

// openStore reads the entries after a checkpoint, so that damage in them comes
// to light before Raft starts.
func openStore(entries entryLog, from logEnd) (*store, error) {
	bounds := entries.Bounds()
	if !replaysFrom(bounds, from.index) {
		return nil, fmt.Errorf("the log holds entries %d to %d, and its checkpoint is at %d: %w",
			bounds.FirstIndex, bounds.NextIndex-1, from.index, log.ErrDamaged)
	}
	s := &store{entryLog: entries}
	err := s.scan(from.index+1, bounds.NextIndex, from.advance)
	s.setEnd(from)
	return s, err
}

// scan visits the entries from one index up to another. All must be there.
func (s *store) scan(from, to uint64, visit func(log.Entry) error) error {
	v := scanViews.Get().(*log.View)
	defer scanViews.Put(v)
	defer v.Release()
	for from < to {
		timed := s.scanning.start()
		err := s.ReadIndex(v, from, to, readBytes)
		if s.scanning.stop(timed); err != nil {
			return err
		}
		whole := len(v.Entries) > 0 && v.Entries[len(v.Entries)-1].Index == from+uint64(len(v.Entries))-1
		if !whole {
			return fmt.Errorf("an entry at or after %d is missing: %w", from, log.ErrDamaged)
		}
		for _, e := range v.Entries {
			if err := visit(e); err != nil {
				return err
			}
		}
		from += uint64(len(v.Entries))
	}
	return nil
}

var (
	// These may be left Unchecked.
	sendViews = sync.Pool{New: func() any { return new(log.View) }}
	// A scan copies entries before it checks them. Damage that reached the state would be hidden by the
	// next checkpoint.
	scanViews = sync.Pool{New: func() any { return &log.View{Copy: true, Rationed: true} }}
)

func (s *store) end() logEnd {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.last
}

func (s *store) setEnd(t logEnd) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last = t; s.configuration.Load() != t.configuration {
		s.configuration.Store(t.configuration)
	}
}

var errOutOfSequence = errors.New("an entry does not continue the log")

// appendEntries appends entries that continue the log without a gap.
func (s *store) appendEntries(entries []log.Entry) error {
	t := s.end()
	for _, e := range entries {
		if e.Index != t.index+1 || e.Offset != t.offset || e.Term < t.term() || e.Count < 0 {
			return fmt.Errorf("%w: index %d and offset %d come after index %d and before offset %d",
				errOutOfSequence, e.Index, e.Offset, t.index, t.offset)
		}
		if err := t.advance(e); err != nil {
			return err
		}
	}
	defer s.appending.stop(s.appending.start())
	if err := s.Append(entries); err != nil {
		return err
	}
	s.setEnd(t)
	return nil
}

// truncateTail removes the entries from an index on.
func (s *store) truncateTail(from uint64) error {
	t := s.end()
	if from <= t.previousConfiguration.Index {
		return t.divergenceAt(from)
	}
	t.terms, t.index = t.terms.through(from-1), from-1
	if from <= t.configuration.Index {
		t.configuration = t.previousConfiguration
	}
	if err := s.scan(from, from+1, func(e log.Entry) error { t.offset = e.Offset; return nil }); err != nil {
		return err
	}
	defer s.appending.stop(s.appending.start())
	if err := s.DropTail(from); err != nil {
		return err
	}
	s.setEnd(t)
	return nil
}

func (s *store) syncThrough(index uint64) error {
	defer s.syncing.stop(s.syncing.start())
	return s.Sync(index)
}

func (s *store) persistThrough(index uint64) error {
	defer s.syncing.stop(s.syncing.start())
	return s.Persist(index)
}

// stallLimit is how long a disk may take over one append, read or sync before its
// replica gives up leadership.
const stallLimit = 5 * time.Second

func (s *store) stalled() bool {
	return max(s.appending.elapsed(), s.syncing.elapsed(), s.scanning.elapsed()) > stallLimit
}
