package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// A replica lives in groups/<name>.<id>. Folders with these suffixes may stand
// beside it.
const (
	groupsFolder   = "groups"
	snapshotSuffix = ".copy"    // a snapshot being received
	damagedSuffix  = ".damaged" // the last replica set aside, kept for the operator
	trashSuffix    = ".trash"   // being deleted
)

// Inside a replica's folder.
const (
	checkpointFile = "checkpoint"
	logFolder      = "log"
	boltLogFile    = "log.db"
)

var folderPattern = regexp.MustCompile(`\.(\d+)(\.copy|\.damaged|\.trash)?$`)

func (c *Config) groupsDir() string { return filepath.Join(c.Dir, groupsFolder) }

// groupFolder is a folder whose name fits folderPattern.
type groupFolder struct {
	id     GroupID
	dir    string // of the group's replica
	suffix string // empty for the replica itself
}

func (f groupFolder) path() string { return f.dir + f.suffix }

func parseFolder(path string) (groupFolder, bool) {
	match := folderPattern.FindStringSubmatch(path)
	if match == nil {
		return groupFolder{}, false
	}
	id, err := strconv.ParseUint(match[1], 10, 64)
	return groupFolder{id: GroupID(id), dir: strings.TrimSuffix(path, match[2]), suffix: match[2]}, err == nil
}

func listFolders(fs vfs.FS, groupsDir string) (folders []groupFolder, err error) {
	names, err := fs.ReadDir(groupsDir)
	for _, name := range names {
		if f, ok := parseFolder(filepath.Join(groupsDir, name)); ok {
			folders = append(folders, f)
		}
	}
	return folders, err
}

// replicaDirs names, renames and syncs the folders of a broker's replicas.
type replicaDirs struct {
	*hostEnv
	space *diskSpace

	newDirs batcher[string]
	volume  vfs.Volume // nil if each file must be synced; guarded by newDirs.writing
}

func (d *replicaDirs) pathOf(cfg GroupConfig) (string, error) {
	const maxNameBytes = 200 // leaves room in a file name for the id and a suffix
	if strings.ContainsAny(cfg.Name, "/\\\x00") {
		return "", fmt.Errorf("the group name %q cannot name a folder", cfg.Name)
	}
	return filepath.Join(d.cfg.groupsDir(), fmt.Sprintf("%s.%d", cfg.Name[:min(len(cfg.Name), maxNameBytes)], cfg.ID)), nil
}

// byGroup returns the folder of each replica on the disk, open or not. With orTrash, a replica
// that is being deleted counts too if its group has no other.
func (d *replicaDirs) byGroup(orTrash bool) (map[GroupID]string, error) {
	folders, err := listFolders(d.cfg.FS, d.cfg.groupsDir())
	dirs := map[GroupID]string{}
	for _, f := range folders {
		if f.suffix == "" || orTrash && f.suffix == trashSuffix && dirs[f.id] == "" {
			dirs[f.id] = f.path()
		}
	}
	return dirs, err
}

// makePath durably makes dir and its parents. It begins with the deepest that exists, since a start that
// failed or was killed may have made that one and not synced its name.
func (d *replicaDirs) makePath(dir string) error {
	if parent := filepath.Dir(dir); parent != dir && d.isMissing(dir) {
		if err := d.makePath(parent); err != nil {
			return err
		}
	}
	return vfs.MkdirAll(d.cfg.FS, dir)
}

// syncNames makes the creation and renaming of replicas' folders durable.
func (d *replicaDirs) syncNames() error { return d.cfg.FS.SyncDir(d.cfg.groupsDir()) }

// restore durably renames the folder with the suffix to dir, which must not exist.
func (d *replicaDirs) restore(dir, suffix string) error {
	if err := d.cfg.FS.Rename(dir+suffix, dir); err != nil {
		return err
	}
	return d.syncNames()
}

func (d *replicaDirs) isMissing(dir string) bool {
	_, err := d.cfg.FS.ReadDir(dir)
	return errors.Is(err, fs.ErrNotExist)
}

// moveAside renames a replica's folder, if there is one, over any earlier
// folder with the suffix. A crash leaves the replica whole or gone.
func (d *replicaDirs) moveAside(dir, suffix string) error {
	if d.isMissing(dir) {
		return nil
	}
	if err := d.cfg.FS.RemoveAll(dir + suffix); err != nil {
		return err
	}
	if err := d.space.withReserve(func() error { return d.cfg.FS.Rename(dir, dir+suffix) }); err != nil {
		return err
	}
	return d.syncNames()
}

// erase deletes all trace of a group that is not open. It first renames the folder, since the group may
// come back to this broker and must not mistake a half-deleted log for a whole one.
func (h *Host) erase(id GroupID, dir string) error {
	if !h.groups.reserve(id) {
		return nil
	}
	defer h.groups.remove(id)
	if err := h.cfg.FS.RemoveAll(dir + snapshotSuffix); err != nil {
		return err
	}
	if err := h.dirs.moveAside(dir, trashSuffix); err != nil {
		return err
	}
	for _, suffix := range []string{damagedSuffix, trashSuffix} {
		if err := h.cfg.FS.RemoveAll(dir + suffix); err != nil {
			return err
		}
	}
	h.journal.Stream(uint64(id)).Release()
	return h.votes.forget(id)
}

// Prune deletes the data of the groups that are neither open nor kept.
// Opening one of them meanwhile fails with ErrBusy.
func (h *Host) Prune(keep func(GroupID) bool) error {
	folders, err := listFolders(h.cfg.FS, h.cfg.groupsDir())
	for _, f := range folders {
		if err == nil && h.groups.get(f.id) == nil && !keep(f.id) {
			err = h.erase(f.id, f.dir)
		}
	}
	return err
}

// LogDirs returns the folders of the segmented logs under a broker's data
// folder. The parent of each is named after its group, as <name>.<id>.
func LogDirs(dataDir string) (dirs []string, err error) {
	folders, err := listFolders(vfs.OS, filepath.Join(dataDir, groupsFolder))
	for _, f := range folders {
		dir := filepath.Join(f.path(), logFolder)
		if _, err := os.Stat(dir); err == nil && f.suffix == "" {
			dirs = append(dirs, dir)
		}
	}
	return dirs, err
}
