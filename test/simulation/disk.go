package simulation

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// disk is a machine's disk: a faultfs whose syncs take virtual time. Its files are real
// ones, since Bolt and the log's mappings need that, in a file system in memory.
type disk struct {
	*faultfs.FS
	dice     dice
	dir      string // the data folder
	backup   string // a copy of it, once hasBackup
	syncTime time.Duration

	hasBackup bool
	restores  atomic.Uint64

	// Faults may overlap, so they are counted.
	hangs, slowdowns, failures, fills atomic.Int32
	resumed                           notify.Broadcast
	trap                              atomic.Pointer[trap]
}

// trap springs just before the disk's operation that brings left to 0.
type trap struct {
	left   atomic.Int32
	spring func()
}

func newDisk(root string, d dice, syncTime time.Duration) (*disk, error) {
	scratch := filepath.Join(root, "removed")
	disk := &disk{FS: faultfs.New(scratch, d.Uint64()), dice: d, dir: filepath.Join(root, "data"), backup: filepath.Join(root, "backup"), syncTime: syncTime}
	disk.CoverBolt()
	return disk, os.MkdirAll(scratch, 0o700)
}

// Free spares the brokers the limits of the real file system.
func (d *disk) Free(dir string) (int64, error) {
	if d.fills.Load() > 0 {
		return d.FS.Free(dir)
	}
	return 1 << 40, nil
}

// Birth tells a restored file from its original, which the real clock may not: a whole
// round can pass within one of its ticks.
func (d *disk) Birth(path string) (uint64, error) {
	birth, err := d.FS.Birth(path)
	return birth + d.restores.Load(), err
}

// serve gives the disk to a process.
func (d *disk) serve(p *process) {
	d.Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Read {
			return nil // the checks read too, and must not wait
		}
		for resumed := d.resumed.Next(); d.hangs.Load() > 0 && p.isAlive(); resumed = d.resumed.Next() {
			select {
			case <-resumed:
			case <-p.alive.Done():
			}
		}
		isSync := op.Kind == faultfs.Sync || op.Kind == faultfs.SyncDir
		if isSync {
			took := d.dice.duration(d.syncTime, 4*d.syncTime)
			if d.slowdowns.Load() > 0 {
				took += d.dice.duration(10*time.Millisecond, 500*time.Millisecond)
			}
			notify.Sleep(p.alive, took, nil)
		}
		if t := d.trap.Load(); t != nil && t.left.Add(-1) == 0 {
			t.spring()
		}
		if isSync && d.failures.Load() > 0 && d.dice.chance(0.3) {
			p.sawDiskError.Store(true)
			return syscall.EIO
		}
		return nil
	})
}

// hang holds up all writes and syncs until undo.
func (d *disk) hang() (undo func()) {
	d.hangs.Add(1)
	return func() {
		d.hangs.Add(-1)
		d.resumed.Fire()
	}
}

// fill leaves no free byte until undo.
func (d *disk) fill() (undo func()) {
	d.fills.Add(1)
	d.SetFull(true)
	return func() { d.SetFull(d.fills.Add(-1) > 0) }
}

// takeBackup copies the data folder as it is at one instant.
func (d *disk) takeBackup() error {
	d.hasBackup = true
	return errors.Join(os.RemoveAll(d.backup), copyFolder(d.dir, d.backup))
}

// erase, eraseOne and restore need the machine to be off.
func (d *disk) erase() error { return os.RemoveAll(d.dir) }

// eraseOne deletes a random file or folder in the data folder, and returns its name.
func (d *disk) eraseOne() (string, error) {
	var names []string
	_ = fs.WalkDir(os.DirFS(d.dir), ".", func(name string, _ fs.DirEntry, _ error) error { // it may be missing
		names = append(names, name)
		return nil
	})
	name := pick(d.dice, names)
	return name, os.RemoveAll(filepath.Join(d.dir, name))
}

func (d *disk) restore() error {
	d.restores.Add(1)
	return errors.Join(d.erase(), copyFolder(d.backup, d.dir))
}

// copyFolder leaves out the reserve, which is large and holds nothing. A missing folder has a missing copy.
func copyFolder(from, to string) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err = errors.Join(err, os.Mkdir(to, 0o700))
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		if entry.IsDir() {
			err = errors.Join(err, copyFolder(source, target))
		} else if entry.Name() != "reserve" {
			data, readErr := os.ReadFile(source)
			err = errors.Join(err, readErr, os.WriteFile(target, data, 0o600))
		}
	}
	return err
}
