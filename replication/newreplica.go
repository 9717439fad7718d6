package replication

import (
	"errors"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// A new replica's files are written without syncs, and then synced together with those of other new
// replicas. A crash before that may leave any part of them. That does no harm, since a replica that has
// stored no term is bootstrapped again.

// From bulkSyncReplicas new replicas on, one sync of the whole file system is cheaper than syncing each
// file.
const bulkSyncReplicas = 4

// bootstrap starts a replica with an empty log. Each voter creates the same one by itself. It needs
// g.lifecycle.
func (g *Group) bootstrap(voters []int32) error {
	unsynced := &unsyncedFS{FS: g.host.cfg.FS}
	entries, err := g.createLog(unsynced, g.dir, bootstrapIndex+1, 0)
	if err != nil {
		return err
	}
	c := bootstrapCheckpoint(voters)
	if err = writeCheckpoint(unsynced, g.dir, c); err == nil {
		unsynced.ended = true
		err = g.host.dirs.newDirs.submit(g.dir, g.host.dirs.syncNew)
	}
	if err != nil {
		_ = entries.Close()
		return err
	}
	s := &store{entryLog: entries}
	s.setEnd(c.logEnd)
	return g.run(s, c)
}

// unsyncedFS skips all syncs until ended is set. The files opened before that must be closed by then.
type unsyncedFS struct {
	vfs.FS
	ended bool
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }

func (u *unsyncedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := u.FS.Open(path, mode)
	if err != nil || u.ended {
		return file, err
	}
	return unsyncedFile{file}, nil
}

func (u *unsyncedFS) SyncDir(dir string) error {
	if !u.ended {
		return nil
	}
	return u.FS.SyncDir(dir)
}

// openVolume must precede the writing of any replica, so that the volume's sync reports every failed
// write.
func (d *replicaDirs) openVolume() {
	d.volume, _ = d.cfg.FS.OpenVolume(d.cfg.groupsDir()) // optional: it only saves time
}

// closeVolume needs newDirs.writing, unless all groups are closed.
func (d *replicaDirs) closeVolume() {
	if d.volume != nil {
		_ = d.volume.Close() // nothing was written through it
		d.volume = nil
	}
}

func (d *replicaDirs) syncNew(dirs []string) error {
	fs := d.cfg.FS
	if len(dirs) >= bulkSyncReplicas && d.volume != nil {
		if d.volume.Sync() == nil {
			return nil
		}
		// A failed write is reported only once, and may belong to the next batch or to another program. So
		// from now on we sync each file by itself.
		d.closeVolume()
	}
	var syncs errgroup.Group
	for _, dir := range dirs {
		syncs.Go(func() error { return syncFolder(fs, dir) })
	}
	return errors.Join(syncs.Wait(), d.syncNames())
}

// syncFolder syncs a replica's folder and all that is in it. Bolt has synced its own file.
func syncFolder(fs vfs.FS, dir string) error {
	names, err := fs.ReadDir(dir)
	for _, name := range names {
		switch path := filepath.Join(dir, name); {
		case err != nil || name == boltLogFile:
		case name == logFolder:
			err = syncFolder(fs, path)
		default:
			err = vfs.SyncFile(fs, path)
		}
	}
	if err != nil {
		return err
	}
	return fs.SyncDir(dir)
}
