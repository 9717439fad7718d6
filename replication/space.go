package replication

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// A disk counts as full while a little is still free beside the reserve. Entries that take offsets are
// then refused, but the coordinators may use what is left, so that consumers can commit. Once that is
// exhausted too, only writes that may use the reserve go on.
const (
	exhaustedBelow = 1 << 20
	fullBelow      = 8 << 20
	resumeFrom     = 16 << 20
	// Below scarceBelow, logs stop preallocating.
	scarceBelow = 256 << 20

	spaceInterval = 250 * time.Millisecond
	// probeInterval is the time between trial allocations, after the disk has refused a write.
	probeInterval = time.Second
)

// diskSpace tracks whether the disk is full, and keeps the reserve.
type diskSpace struct {
	*hostEnv
	// fullChanged is called with mu held.
	fullChanged func(full bool)

	reserve reserve

	mu                      sync.Mutex // held while the flags change
	scarce, full, exhausted atomic.Bool
	// refusals counts the writes refused since there was last room. While there are any, we distrust the
	// free space that the system reports, since a quota may apply.
	refusals int
	probed   time.Time // belongs to check
}

// open must run before anything is written.
func (s *diskSpace) open() {
	s.adoptReserve()
	s.check(resumeFrom)
}

func (s *diskSpace) watch() {
	for notify.Sleep(s.ctx, spaceInterval, nil) {
		s.check(fullBelow)
	}
}

// check marks the disk as full below floor, and as no longer full from resumeFrom on.
func (s *diskSpace) check(floor int64) {
	s.mu.Lock()
	refusals := s.refusals
	s.mu.Unlock()
	free, known := s.measureRoom(refusals > 0)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !known || s.refusals != refusals {
		return
	}
	s.scarce.Store(free < scarceBelow)
	s.exhausted.Store(free < exhaustedBelow)
	if free < floor {
		s.setFull(true)
	} else if free >= resumeFrom {
		s.refusals = 0
		s.setFull(false)
	}
}

// measureRoom grows the reserve back, and returns the bytes that are free beside it. With prove, it counts
// only those that it can allocate.
func (s *diskSpace) measureRoom(prove bool) (free int64, known bool) {
	r := &s.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers > 0 {
		return 0, false
	}
	if s.growReserve(0); r.held < reserveBytes && prove {
		return 0, true
	}
	free, err := s.cfg.FS.Free(s.cfg.Dir)
	switch {
	case err != nil || !prove || free < exhaustedBelow:
		return free, err == nil
	case free < resumeFrom && !s.exhausted.Load():
		return free, true // a probe could change no flag
	case time.Since(s.probed) < probeInterval:
		return 0, false
	}
	s.probed = time.Now()
	return s.growReserve(min(free, resumeFrom)), true
}

// noteRefusal marks the disk as full if a write's error says so.
func (s *diskSpace) noteRefusal(err error) {
	if !vfs.NoSpace(err) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals++
	s.scarce.Store(true)
	s.exhausted.Store(true)
	s.setFull(true)
}

// setFull needs s.mu.
func (s *diskSpace) setFull(full bool) {
	if s.full.Swap(full) == full {
		return
	}
	if full {
		s.cfg.Logger.Error("the disk is full; records are refused until there is room", "folder", s.cfg.Dir, "bytes needed", resumeFrom)
	} else {
		s.cfg.Logger.Info("the disk has room again", "folder", s.cfg.Dir)
	}
	s.fullChanged(full)
}
