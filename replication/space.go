package replication

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/internal/vfs"
	"github.com/raftwood/raftwood/log"
)

// A disk counts as full while a little is still free. Entries that take offsets
// are then refused, and the rest is left for elections, checkpoints and the
// commands that delete data, so that reads go on. The reserve file gives that
// room back when something fills the disk to the brim.
const (
	reserveFile  = "reserve"
	reserveBytes = 8 << 20
	fullBelow    = 8 << 20
	roomyFrom    = fullBelow + 2*reserveBytes

	spaceInterval   = 250 * time.Millisecond
	relieveInterval = time.Second
)

type space struct {
	mu   sync.Mutex // held while full changes
	full atomic.Bool
}

func (h *Host) watchSpace() {
	for sleep(h.ctx, spaceInterval, nil) {
		h.checkSpace(fullBelow)
	}
}

// checkSpace counts the disk as full below floor, and as roomy from roomyFrom.
func (h *Host) checkSpace(floor int64) {
	if free, err := h.cfg.FS.Free(h.cfg.Dir); err == nil && free < floor {
		h.setFull(true)
	} else if err == nil && free >= roomyFrom {
		h.setFull(false)
	}
}

// noteRefusal takes the error of a write.
func (h *Host) noteRefusal(err error) {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		h.setFull(true)
	}
}

func (h *Host) setFull(full bool) {
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	if h.space.full.Swap(full) == full {
		return
	}
	if full {
		h.cfg.Logger.Error("the disk is full; records are refused until there is room", "folder", h.cfg.Dir, "bytes needed", roomyFrom)
		_ = h.cfg.FS.RemoveAll(filepath.Join(h.cfg.Dir, reserveFile)) // without it there is less room, no more
	} else {
		h.cfg.Logger.Info("the disk has room again", "folder", h.cfg.Dir)
		h.reserveSpace()
	}
	h.claims.publishFull(full)
	h.poke()
}

func (h *Host) reserveSpace() {
	if file, err := h.cfg.FS.Open(filepath.Join(h.cfg.Dir, reserveFile), vfs.Create); err == nil {
		file.Reserve(0, reserveBytes)
		_ = file.Close()
	}
}

// hasRoomyQuorum reports whether a majority keeps up and has room for records.
// Early in a term, followers have yet to show whether they keep up.
func (t *tenure) hasRoomyQuorum() bool {
	h, early := t.r.host, time.Since(t.began) < time.Second
	return t.r.hasQuorum(func(node int32) bool {
		return (t.isInSync(node) || early && h.Alive(node)) && !h.claims.isFull(node)
	})
}

// admitRecords says why the group cannot take entries with offsets, if so.
func (t *tenure) admitRecords() error {
	switch h := t.r.host; {
	case h.space.full.Load():
		return fmt.Errorf("%w: the disk of broker %d is full", ErrStorage, h.cfg.ID)
	case h.claims.anyFull.Load() && slices.ContainsFunc(t.r.roster().voters, h.claims.isFull) && !t.hasRoomyQuorum():
		return fmt.Errorf("%w: too many of the replicas' disks are full", ErrStorage)
	}
	return nil
}

var errFollowerFull = errors.New("its disk is full")

// sparesFollower reports whether entries are withheld to save what room a full
// follower has left. When commits depend on it they are not, but new records
// are then refused.
func (t *tenure) sparesFollower(node int32, entries []log.Entry) bool {
	if claims := &t.r.host.claims; !claims.anyFull.Load() || !claims.isFull(node) || !t.hasRoomyQuorum() {
		return false
	}
	for _, e := range entries {
		if e.Count > 0 {
			return true
		}
	}
	return false
}

// relieveFullFollowers lets them drop what the leader has dropped, since they
// are not sent the entries that would tell them to. Such a follower cannot lead
// before it has those entries, which are committed.
func (t *tenure) relieveFullFollowers() {
	r := t.r
	head := pack(nil, &envelope{Group: r.cfg.ID, Term: t.term, Index: r.store.Bounds().FirstIndex})
	for _, f := range t.followers() {
		if r.host.claims.isFull(f.node) {
			_, _ = r.host.ask(t.ctx, f.node, mesh.Control, callDropHead, head) // the next review asks again
		}
	}
}
