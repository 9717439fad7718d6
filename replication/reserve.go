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
func (s *diskSpace) withReserve(write func() error) error { return s.borrow(0, write) }

// borrow is withReserve for a write that must leave keep bytes in the reserve.
func (s *diskSpace) borrow(keep int64, write func() error) error {
	lacksRoom := func(err error) bool { return vfs.NoSpace(err) && !errors.Is(err, log.ErrFailed) }
	err := write()
	if !lacksRoom(err) {
		return err
	}
	r := &s.reserve
	r.mu.Lock()
	r.borrowers++
	r.mu.Unlock()
	s.noteRefusal(err)
	for step := int64(reserveStep); lacksRoom(err) && step <= 2*reserveBytes; step *= 2 {
		if !s.shrinkReserve(step, keep) && (keep > 0 || !s.shed(step)) {
			err = write() // another borrower may have left room
			break
		}
		err = write()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers--; r.borrowers == 0 {
		s.growReserve(0)
	}
	return err
}

func (s *diskSpace) openReserve() (vfs.File, error) {
	path := filepath.Join(s.cfg.Dir, reserveFile)
	file, err := s.cfg.FS.Open(path, vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		return s.cfg.FS.Open(path, vfs.Create)
	}
	return file, err
}

// adoptReserve takes over the file at a start. A copy of it may be a hole, and the first
// release kept its blocks beyond the file's end, so the size proves nothing.
func (s *diskSpace) adoptReserve() {
	r := &s.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if file, err := s.openReserve(); err == nil {
		_ = file.Allocate(0, reserveBytes) // it takes what there is
		r.held, _ = file.Size()
		if r.held > reserveBytes && file.Truncate(reserveBytes) == nil {
			r.held = reserveBytes
		}
		_ = file.Close()
	}
}

// shrinkReserve reports whether it gave anything back.
func (s *diskSpace) shrinkReserve(bytes, keep int64) bool {
	r := &s.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held <= keep {
		return false
	}
	file, err := s.openReserve()
	if err != nil {
		return false
	}
	defer file.Close()
	size := max(r.held-bytes, keep)
	if file.Truncate(size) != nil {
		// A full copy-on-write file system may refuse that, and yet delete a file.
		if size = 0; s.cfg.FS.RemoveAll(filepath.Join(s.cfg.Dir, reserveFile)) != nil {
			return false
		}
	}
	r.held = size
	return true
}

// refillReserve grows the file towards its full size. It then tries up to probe bytes more,
// gives them back, and returns how many it got. It needs reserve.mu.
func (s *diskSpace) growReserve(probe int64) (room int64) {
	const maxStep = 1 << 20
	r, goal := &s.reserve, reserveBytes+probe
	if r.held >= goal {
		return 0
	}
	file, err := s.openReserve()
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

// shed deletes index files and other data that logs can rebuild, as the last resort once the
// reserve is gone. It reports whether it freed anything.
func (s *diskSpace) shed(bytes int64) bool {
	folders, _ := listFolders(s.cfg.FS, s.cfg.groupsDir()) // what cannot be read frees nothing
	var freed int64
	for _, f := range folders {
		if freed < bytes && f.suffix == "" {
			freed += log.Shed(log.Config{FS: s.cfg.FS, Dir: filepath.Join(f.path(), logFolder)}, bytes-freed)
		}
	}
	return freed > 0
}
