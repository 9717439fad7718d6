// Package faultfs is a file system for tests. It works on real files, remembers
// what has not been synced, and can fail or hang any operation, fill the disk,
// or cut the power. Files that are reached some other way count as always synced,
// but for Bolt's after CoverBolt.
package faultfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// ErrPowerCut is the result of every operation between a cut and Reboot.
var ErrPowerCut = errors.New("the power is cut")

// Kind is a kind of operation.
type Kind string

// The kinds of operation. Read covers ReadAt, Size, Map, ReadDir and the opening
// of an existing file; all others change the disk.
const (
	Read     Kind = "read"
	Create   Kind = "create"
	Write    Kind = "write"
	Truncate Kind = "truncate"
	Sync     Kind = "sync"
	Mkdir    Kind = "mkdir"
	Rename   Kind = "rename"
	Remove   Kind = "remove"
	SyncDir  Kind = "syncdir"
)

// Op is an operation about to happen. The Path of a Rename is the new one; that
// of an open file is the one by which it was opened.
type Op struct {
	Kind Kind
	Path string
}

// FS is a vfs.FS with faults. Its syncs only keep accounts, so they are fast.
type FS struct {
	mu         sync.Mutex
	random     *rand.Rand
	inject     func(Op) error
	full       bool
	losesAll   bool
	coversBolt bool

	room      int64           // given back since the disk was filled
	allocated map[string]bool // the paths of files that hold space by Allocate

	off     bool
	cutIn   int // changes until the power fails; 0 is never
	boots   int
	reboots uint64

	root      *node
	limbo     *node // holds what is unborn or removed
	limboSize int   // names used in it
	moves     []*move
	written   []*node
}

var _ vfs.FS = (*FS)(nil)

// New returns a file system whose losses follow from seed. It keeps removed files
// in scratch, an empty folder on the same real file system as those it works on.
func New(scratch string, seed uint64) *FS {
	return &FS{random: rand.New(rand.NewPCG(seed, 0)), root: &node{name: "/"}, limbo: &node{name: scratch}, allocated: map[string]bool{}}
}

// Inject has fn called before each operation, with no lock held. If fn blocks,
// the operation hangs; if it returns an error, the operation fails with that and
// has no effect. A nil fn ends the injection.
//
// As on Linux, the writes that a failed Sync covered stay readable, but no later
// Sync makes them durable unless their sectors are written again.
func (f *FS) Inject(fn func(Op) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inject = fn
}

// SetFull fills or frees the disk. On a full one, Mkdir and any write that would
// grow a file give ENOSPC, the write after storing some of its bytes. Only the space
// that a file took by Allocate, and gives back by Truncate, can be used again.
func (f *FS) SetFull(full bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.full, f.room = full, 0
}

// grow reports whether there is room for a file to grow, and takes it.
func (f *FS) grow(bytes int64) bool {
	if !f.full || bytes <= 0 {
		return true
	}
	if bytes > f.room {
		return false
	}
	f.room -= bytes
	return true
}

// LoseAllUnsynced makes every Reboot drop all unsynced writes, and not a random part.
func (f *FS) LoseAllUnsynced() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.losesAll = true
}

// Free implements vfs.FS.
func (f *FS) Free(dir string) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.full {
		return f.room, nil
	}
	return vfs.OS.Free(dir)
}

// OpenVolume implements vfs.FS. Callers then sync each file, where a fault can meet them.
func (*FS) OpenVolume(string) (vfs.Volume, error) { return nil, errors.ErrUnsupported }

// Boot implements vfs.FS. Only Reboot changes it.
func (f *FS) Boot() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.reboots + 1
}

// Birth implements vfs.FS.
func (f *FS) Birth(path string) (birth uint64, err error) {
	err = f.do(Op{Read, path}, func() error {
		birth, err = vfs.OS.Birth(path)
		return err
	})
	return birth, err
}

// Cut cuts the power now. Files stay as they are, and mappings stay valid, until Reboot.
func (f *FS) Cut() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.off = true
}

// CutAfter lets n more operations change the disk, and cuts the power at the
// next. A negative n calls that off.
func (f *FS) CutAfter(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cutIn = max(0, n+1)
}

// Off reports whether the power is cut.
func (f *FS) Off() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.off
}

// Kill stands for the death of the process alone: files that are open stop
// working and the power is on, but whatever was unsynced is still at risk.
func (f *FS) Kill() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.restart()
}

// Reboot ends a power cut, or stands for a whole one. It drops or tears unsynced
// writes and folder changes, each independently of the others. Files that were
// open stay dead. Whatever used them must have stopped, since it may cut them
// off under their mappings.
func (f *FS) Reboot() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	for _, n := range f.written {
		err = errors.Join(err, n.loseWrites(f.random, f.losesAll))
	}
	err = errors.Join(err, f.loseMoves())
	f.root.children, f.written = nil, nil
	f.reboots++
	f.restart()
	return err
}

func (f *FS) restart() {
	f.off, f.cutIn = false, 0
	f.boots++
}

// do runs an operation under the lock, unless a fault stops it.
func (f *FS) do(op Op, run func() error) error {
	return f.doOr(op, run, func() {})
}

// doOr is do, but calls failed under the lock if an error is injected.
func (f *FS) doOr(op Op, run func() error, failed func()) error {
	f.mu.Lock()
	inject, boots := f.inject, f.boots
	f.mu.Unlock()
	var err error
	if inject != nil {
		err = inject(op)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if op.Kind != Read && f.cutIn > 0 {
		f.cutIn--
		f.off = f.off || f.cutIn == 0
	}
	switch {
	case f.off || f.boots != boots:
		err = ErrPowerCut
	case err != nil:
		failed()
	default:
		return run()
	}
	return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
}
