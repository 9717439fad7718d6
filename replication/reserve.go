package replication

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// The reserve is a file that holds disk space for the writes without which nothing can
// be freed: votes, the controller's entries, checkpoints, manifests and the commands that
// delete records. When the disk refuses one, the file shrinks by a little and takes back
// what is left at once, so that neither offset commits nor another program get it.
const (
	reserveFile  = "reserve"
	reserveBytes = 8 << 20
	// reserveFloor is kept for the controller and the partitions.
	reserveFloor = reserveBytes / 4
	// Loans and refills go in steps that double from this.
	reserveStep = 32 << 10
)

type reserve struct {
	mu        iolock.Mutex // held while the file changes
	held      int64
	borrowers int // writes that are being tried again
}

func (r *reserve) isLow() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.held < reserveFloor
}

// withReserve runs a write that may be repeated, and finds room for it on a full disk.
func (h *Host) withReserve(write func() error) error { return h.borrow(0, write) }

// withReserve stops at reserveFloor for a coordinator, whose writes free little.
func (r *replica) withReserve(write func() error) error {
	if r.cfg.Storage == StateLog {
		return r.host.borrow(reserveFloor, write)
	}
	return r.host.withReserve(write)
}

// borrow is withReserve for a write that must leave keep bytes in the reserve.
func (h *Host) borrow(keep int64, write func() error) error {
	lacksRoom := func(err error) bool { return vfs.NoSpace(err) && !errors.Is(err, log.ErrFailed) }
	err := write()
	if !lacksRoom(err) {
		return err
	}
	r := &h.space.reserve
	r.mu.Lock()
	r.borrowers++
	r.mu.Unlock()
	h.noteRefusal(err)
	for step := int64(reserveStep); lacksRoom(err) && step <= 2*reserveBytes; step *= 2 {
		if !h.shrinkReserve(step, keep) && (keep > 0 || !h.shed(step)) {
			err = write() // another borrower may have left room
			break
		}
		err = write()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers--; r.borrowers == 0 {
		h.growReserve(0)
	}
	return err
}

func (h *Host) openReserve() (vfs.File, error) {
	path := filepath.Join(h.cfg.Dir, reserveFile)
	file, err := h.cfg.FS.Open(path, vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		return h.cfg.FS.Open(path, vfs.Create)
	}
	return file, err
}

// adoptReserve takes over the file at a start. A copy of it may be a hole, and the first
// release kept its blocks beyond the file's end, so the size proves nothing.
func (h *Host) adoptReserve() {
	r := &h.space.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if file, err := h.openReserve(); err == nil {
		_ = file.Allocate(0, reserveBytes) // it takes what there is
		r.held, _ = file.Size()
		if r.held > reserveBytes && file.Truncate(reserveBytes) == nil {
			r.held = reserveBytes
		}
		_ = file.Close()
	}
}

// shrinkReserve reports whether it gave anything back.
func (h *Host) shrinkReserve(bytes, keep int64) bool {
	r := &h.space.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held <= keep {
		return false
	}
	file, err := h.openReserve()
	if err != nil {
		return false
	}
	defer file.Close()
	size := max(r.held-bytes, keep)
	if file.Truncate(size) != nil {
		// A full copy-on-write file system may refuse that, and yet delete a file.
		if size = 0; h.cfg.FS.RemoveAll(filepath.Join(h.cfg.Dir, reserveFile)) != nil {
			return false
		}
	}
	r.held = size
	return true
}

// refillReserve grows the file towards its full size. It then tries up to probe bytes more,
// gives them back, and returns how many it got. It needs reserve.mu.
func (h *Host) growReserve(probe int64) (room int64) {
	const maxStep = 1 << 20
	r, goal := &h.space.reserve, reserveBytes+probe
	if r.held >= goal {
		return 0
	}
	file, err := h.openReserve()
	if err != nil {
		return 0
	}
	defer file.Close()
	size := r.held
	for step := int64(reserveStep / 8); size < goal; step = min(2*step, maxStep) {
		if step = min(step, goal-size); file.Allocate(size, step) != nil {
			break
		}
		size += step
	}
	// A step that failed may have taken a part, which is as good in the reserve.
	if actual, err := file.Size(); err == nil {
		r.held = min(actual, reserveBytes)
	}
	_ = file.Truncate(r.held) // or the next change to the file does it
	return max(size-reserveBytes, 0)
}

// shed is the last resort, once the reserve is gone. It reports whether it freed anything.
func (h *Host) shed(bytes int64) bool {
	names, _ := h.cfg.FS.ReadDir(h.groupsDir()) // what cannot be read frees nothing
	var freed int64
	for _, name := range names {
		if match := folderPattern.FindStringSubmatch(name); freed < bytes && match != nil && match[2] == "" {
			freed += log.Shed(log.Config{FS: h.cfg.FS, Dir: filepath.Join(h.groupsDir(), name, logFolder)}, bytes-freed)
		}
	}
	return freed > 0
}
