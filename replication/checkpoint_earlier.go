package replication

import (
	"path/filepath"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// A backup of a running broker may copy a replica's checkpoint long after its log, so that the log ends
// before the checkpoint. A RecordLog therefore also keeps an earlier checkpoint, for as long as the log
// can be replayed from that one.

const earlierFile = "checkpoint.earlier"

// replaysFrom reports whether a log holds every entry that follows an index.
func replaysFrom(b log.Bounds, index uint64) bool {
	return max(b.FirstIndex, b.IntactIndex) <= index+1 && index < b.NextIndex
}

// planEarlier is called before the checkpoint is replaced. keep, called afterwards, stores the old one as
// the earlier checkpoint if a new one is needed. Both need r.saving. Only backups use that file, so a
// failure is left to the next checkpoint.
func (r *replica) planEarlier() (keep func()) {
	fs, path := r.host.cfg.FS, filepath.Join(r.dir, earlierFile)
	if r.cfg.Storage != RecordLog || r.host.space.full.Load() {
		return func() {}
	}
	if r.earlierIndex == 0 {
		if c, err := readCheckpointFile(fs, path); err == nil {
			r.earlierIndex = c.index
		}
	}
	if r.earlierIndex != 0 && replaysFrom(r.store.Bounds(), r.earlierIndex) {
		return func() {}
	}
	replaced, err := readCheckpoint(fs, r.dir)
	return func() {
		if err == nil && vfs.WriteFile(fs, path, replaced.encode()) == nil {
			r.earlierIndex = replaced.index
		}
	}
}

// fitCheckpoint returns the checkpoint from which the log of a hot backup can be replayed.
func (g *Group) fitCheckpoint(c checkpoint, b log.Bounds) (checkpoint, error) {
	fs, path := g.host.cfg.FS, filepath.Join(g.dir, earlierFile)
	earlier, err := readCheckpointFile(fs, path)
	switch {
	case err != nil:
		return c, nil
	case earlier.index >= b.NextIndex:
		// The earlier checkpoint also lies past the log's end, where other entries will now be written.
		if err := fs.RemoveAll(path); err != nil {
			return c, err
		}
		return c, fs.SyncDir(g.dir)
	case replaysFrom(b, c.index) || !replaysFrom(b, earlier.index):
		return c, nil
	}
	return earlier, writeCheckpoint(fs, g.dir, earlier)
}
