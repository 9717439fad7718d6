package replication

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// The reserve is a file that holds disk space for the writes needed to free more: votes, the controller's
// entries, checkpoints, manifests and commands that delete records. When the disk refuses such a write,
// the file shrinks a little, and grows back right after the write. So neither offset commits nor another
// program can take the space.
const (
	reserveFile  = "reserve"
	reserveBytes = 8 << 20
	// reserveFloor is kept for the controller and the partitions.
	reserveFloor = reserveBytes / 4
	// The reserve shrinks and grows in steps that double from reserveStep.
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

// withReserve runs a write. On a full disk it frees room and runs the write again, so that must be
// repeatable.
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

// adoptReserve takes over the file at a start. It always allocates, since the size proves nothing: a
// restored file may be sparse, and the first release kept its blocks beyond the file's end.
func (s *diskSpace) adoptReserve() {
	r := &s.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	if file, err := s.openReserve(); err == nil {
		_ = file.Allocate(0, reserveBytes) // on a full disk it takes what there is
		r.held, _ = file.Size()
		if r.held > reserveBytes && file.Truncate(reserveBytes) == nil {
			r.held = reserveBytes
		}
		_ = file.Close()
	}
}

// shrinkReserve frees up to bytes, but leaves keep. It reports whether it freed anything.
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
		// A full copy-on-write file system may refuse a truncation, and still delete a file.
		if size = 0; s.cfg.FS.RemoveAll(filepath.Join(s.cfg.Dir, reserveFile)) != nil {
			return false
		}
	}
	r.held = size
	return true
}

// growReserve grows the file toward its full size. It then allocates up to probe bytes more, frees them
// again, and returns how many it got. It needs reserve.mu.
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
	// A step that failed may have allocated a part, which we keep.
	if actual, err := file.Size(); err == nil {
		r.held = min(actual, reserveBytes)
	}
	_ = file.Truncate(r.held) // after a failure, the next change to the file does it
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
