package replication

import (
	"errors"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// A new replica's files are written without syncs, and then synced together with those
// of the other new replicas. A crash before that may leave any part of them, which does no
// harm: a replica that has recorded no term is founded again.

// bulkSyncReplicas is from how many it pays to sync the whole file system, with whatever
// else is waiting there.
const bulkSyncReplicas = 4

// found starts an empty replica. Every voter founds the same one by itself. It needs g.life.
func (g *Group) bootstrap(voters []int32) error {
	unsynced := &unsyncedFS{FS: g.host.cfg.FS}
	entries, err := g.createLog(unsynced, g.dir, bootstrapIndex+1, 0)
	if err != nil {
		return err
	}
	c := bootstrapCheckpoint(voters)
	if err = writeCheckpoint(unsynced, g.dir, c); err == nil {
		unsynced.ended = true
		err = g.host.newReplicas.sync(g.host, g.dir)
	}
	if err != nil {
		_ = entries.Close()
		return err
	}
	s := &store{entryLog: entries}
	s.setEnd(c.logEnd)
	return g.run(s, c)
}

// unsyncedFS skips all syncs until it has ended, by when the files that it opened must be closed.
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

// newReplicas lets the folders that are written during one round of syncs share the next.
type newReplicas struct {
	mu     sync.Mutex
	queued *newFolders // not yet being synced

	syncing iolock.Mutex // held during a round, and guards volume
	volume  vfs.Volume   // nil if each file must be synced
}

// open comes before any replica is written, so that the volume hears of every failed write.
func (n *newReplicas) open(h *Host) {
	n.volume, _ = h.cfg.FS.OpenVolume(h.groupsDir()) // it only saves time
}

// closeVolume needs syncing, unless all groups are closed.
func (n *newReplicas) closeVolume() {
	if n.volume != nil {
		_ = n.volume.Close() // nothing was written through it
		n.volume = nil
	}
}

type newFolders struct {
	dirs   []string
	synced chan struct{}
	err    error
}

func (n *newReplicas) sync(h *Host, dir string) error {
	n.mu.Lock()
	batch, first := n.queued, n.queued == nil
	if first {
		batch = &newFolders{synced: make(chan struct{})}
		n.queued = batch
	}
	batch.dirs = append(batch.dirs, dir)
	n.mu.Unlock()
	if first {
		n.syncing.Lock()
		n.mu.Lock()
		n.queued = nil
		n.mu.Unlock()
		batch.err = n.syncFolders(h, batch.dirs)
		n.syncing.Unlock()
		close(batch.synced)
	}
	<-batch.synced
	return batch.err
}

func (n *newReplicas) syncFolders(h *Host, dirs []string) error {
	fs := h.cfg.FS
	if len(dirs) >= bulkSyncReplicas && n.volume != nil {
		if n.volume.Sync() == nil {
			return nil
		}
		// The write that failed may belong to the next round, or to another program. Only
		// each file's own sync can tell from now on.
		n.closeVolume()
	}
	var syncs errgroup.Group
	for _, dir := range dirs {
		syncs.Go(func() error { return syncFolder(fs, dir) })
	}
	return errors.Join(syncs.Wait(), fs.SyncDir(h.groupsDir()))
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
