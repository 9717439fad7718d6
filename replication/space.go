package replication

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// A disk counts as full while a little is still free beside the reserve. Entries that
// take offsets are then refused, and the coordinators go on in what is left, so that
// readers can commit. Once that is exhausted, only what may use the reserve is written.
const (
	exhaustedBelow = 1 << 20
	fullBelow      = 8 << 20
	resumeFrom     = 16 << 20
	// scarceBelow is where logs stop reserving space ahead.
	scarceBelow = 256 << 20

	spaceInterval = 250 * time.Millisecond
	// probeInterval separates the attempts to take room, after the disk has refused a write.
	probeInterval = time.Second
)

type space struct {
	reserve reserve

	mu                      sync.Mutex // held while the flags change
	scarce, full, exhausted atomic.Bool
	// refusals counts the writes refused since there was last room. While there are any,
	// the free bytes that the system reports may lie beyond a quota.
	refusals int
	probed   time.Time // belongs to checkSpace
}

// openSpace comes before anything is written.
func (h *Host) openSpace() {
	h.adoptReserve()
	h.checkSpace(resumeFrom)
}

func (h *Host) watchSpace() {
	for notify.Sleep(h.ctx, spaceInterval, nil) {
		h.checkSpace(fullBelow)
	}
}

// checkSpace counts the disk as full below floor, and as roomy from roomyFrom.
func (h *Host) checkSpace(floor int64) {
	s := &h.space
	s.mu.Lock()
	refusals := s.refusals
	s.mu.Unlock()
	free, known := h.measureRoom(refusals > 0)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !known || s.refusals != refusals {
		return
	}
	s.scarce.Store(free < scarceBelow)
	s.exhausted.Store(free < exhaustedBelow)
	if free < floor {
		h.setFull(true)
	} else if free >= resumeFrom {
		s.refusals = 0
		h.setFull(false)
	}
}

// measureRoom refills the reserve, and returns the bytes that are free beside it. With
// prove, it believes only in those that it can take.
func (h *Host) measureRoom(prove bool) (free int64, known bool) {
	s, r := &h.space, &h.space.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers > 0 {
		return 0, false
	}
	if h.growReserve(0); r.held < reserveBytes && prove {
		return 0, true
	}
	free, err := h.cfg.FS.Free(h.cfg.Dir)
	switch {
	case err != nil || !prove || free < exhaustedBelow:
		return free, err == nil
	case free < resumeFrom && !s.exhausted.Load():
		return free, true // it changes no flag
	case time.Since(s.probed) < probeInterval:
		return 0, false
	}
	s.probed = time.Now()
	return h.growReserve(min(free, resumeFrom)), true
}

// noteRefusal takes the error of a write.
func (h *Host) noteRefusal(err error) {
	if !vfs.NoSpace(err) {
		return
	}
	s := &h.space
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals++
	s.scarce.Store(true)
	s.exhausted.Store(true)
	h.setFull(true)
}

// setFull needs space.mu.
func (h *Host) setFull(full bool) {
	if h.space.full.Swap(full) == full {
		return
	}
	if full {
		h.cfg.Logger.Error("the disk is full; records are refused until there is room", "folder", h.cfg.Dir, "bytes needed", resumeFrom)
	} else {
		h.cfg.Logger.Info("the disk has room again", "folder", h.cfg.Dir)
	}
	h.claims.publishFull(full)
	h.reviewAll()
}

// isVital reports whether an entry may use the reserve: it is Raft's own, the
// controller's, or a command that may delete records.
func (r *replica) mayUseReserve(e log.Entry) bool {
	return e.Kind != KindProposal || e.Count == 0 && r.cfg.Storage != StateLog
}

var errExhausted = errors.New("the disk has no room beside its reserve")

// extend appends entries in the room that they are entitled to.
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
		// A follower gets no command before the records that precede it.
		return r.host.borrow(reserveBytes/2, write)
	}
	return write()
}

// hasRoomyQuorum reports whether a majority keeps up and has room for records.
// Early in a term, followers have yet to show whether they keep up.
func (t *leaderTerm) hasQuorumWithSpace() bool {
	h, early := t.r.host, time.Since(t.began) < time.Second
	return t.r.hasQuorum(func(node int32) bool {
		return (t.isInSync(node) || early && h.Alive(node)) && !h.claims.isFull(node)
	})
}

// admit says why the group has no room for a proposal, if so.
func (t *leaderTerm) admit(e log.Entry) error {
	switch h := t.r.host; {
	case e.Count > 0:
		return t.admitRecords()
	case t.r.cfg.Storage == StateLog && h.space.exhausted.Load():
		return fmt.Errorf("%w: the disk of broker %d is full", ErrStorage, h.cfg.ID)
	}
	return nil
}

// admitRecords says why the group cannot take entries with offsets, if so.
func (t *leaderTerm) admitRecords() error {
	switch h := t.r.host; {
	case h.space.full.Load():
		return fmt.Errorf("%w: the disk of broker %d is full", ErrStorage, h.cfg.ID)
	case h.claims.anyFull.Load() && slices.ContainsFunc(t.r.configuration().voters, h.claims.isFull) && !t.hasQuorumWithSpace():
		return fmt.Errorf("%w: too many of the replicas' disks are full", ErrStorage)
	}
	return nil
}
