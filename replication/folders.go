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
	"github.com/raftwood/raftwood/log"
)

// A replica lives in groups/<name>.<id>. Folders with these suffixes may stand
// beside it.
const (
	groupsFolder   = "groups"
	snapshotSuffix = ".copy"    // a catch-up copy being received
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

// stateLogLimits keep a StateLog's segments small, since only whole ones go.
var stateLogLimits = log.Limits{SegmentBytes: stateLogWeight}

func (h *Host) groupsDir() string { return filepath.Join(h.cfg.Dir, groupsFolder) }

func (h *Host) groupDir(cfg GroupConfig) (string, error) {
	const maxNameBytes = 200 // leaves room in a file name for the id and a suffix
	if strings.ContainsAny(cfg.Name, "/\\\x00") {
		return "", fmt.Errorf("the group name %q cannot name a folder", cfg.Name)
	}
	return filepath.Join(h.groupsDir(), fmt.Sprintf("%s.%d", cfg.Name[:min(len(cfg.Name), maxNameBytes)], cfg.ID)), nil
}

func (g *Group) logConfig(dir string) log.Config {
	cfg := log.Config{FS: g.host.cfg.FS, Dir: filepath.Join(dir, logFolder), Limits: g.limits(), Scarce: g.host.space.scarce.Load}
	if dir == g.dir { // and not a copy on its way in
		cfg.Journal = g.stream()
	}
	return cfg
}

func (g *Group) limits() log.Limits {
	if g.cfg.Storage == StateLog {
		return stateLogLimits
	}
	return g.settings.Load().Limits
}

// createLog replaces dir with a folder that holds an empty log. The folder
// counts as a replica only once it has a checkpoint.
func (g *Group) createLog(fs vfs.FS, dir string, index uint64, offset int64) (entryLog, error) {
	if err := fs.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := vfs.MkdirAll(fs, dir); err != nil {
		return nil, err
	}
	if g.cfg.Storage == BoltLog {
		return g.host.createBoltLog(filepath.Join(dir, boltLogFile), index)
	}
	cfg := g.logConfig(dir)
	cfg.FS = fs
	return log.Create(cfg, index, offset)
}

func (g *Group) openLog() (entryLog, error) {
	if g.cfg.Storage == BoltLog {
		return g.host.openBoltLog(filepath.Join(g.dir, boltLogFile))
	}
	if g.hardState.uncleanReason() == hotBackup {
		if err := g.host.withReserve(func() error { return log.Salvage(g.logConfig(g.dir)) }); err != nil {
			return nil, err
		}
	}
	if err := g.host.withReserve(func() error { return log.Replay(g.logConfig(g.dir)) }); err != nil {
		return nil, asLogDamage(err)
	}
	return log.Open(g.logConfig(g.dir))
}

func (h *Host) isMissing(dir string) bool {
	_, err := h.cfg.FS.ReadDir(dir)
	return errors.Is(err, fs.ErrNotExist)
}

// moveAside renames a replica's folder, if there is one, over any earlier
// folder with the suffix. A crash leaves the replica whole or gone.
func (h *Host) moveAside(dir, suffix string) error {
	if h.isMissing(dir) {
		return nil
	}
	if err := h.cfg.FS.RemoveAll(dir + suffix); err != nil {
		return err
	}
	if err := h.withReserve(func() error { return h.cfg.FS.Rename(dir, dir+suffix) }); err != nil {
		return err
	}
	return h.cfg.FS.SyncDir(h.groupsDir())
}

// beginErasing keeps a group from being opened until endErasing. It is false if the
// group is open, or is being erased already.
func (h *Host) beginErasing(id GroupID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.groups[id] != nil || h.erasing[id] {
		return false
	}
	h.erasing[id] = true
	return true
}

func (h *Host) endErasing(id GroupID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.erasing, id)
}

// erase deletes all trace of a group that is not open. The group may come back to
// this broker, and must not then find a part of its log that passes for the whole.
func (h *Host) erase(id GroupID, dir string) error {
	if !h.beginErasing(id) {
		return nil
	}
	defer h.endErasing(id)
	if err := h.cfg.FS.RemoveAll(dir + snapshotSuffix); err != nil {
		return err
	}
	if err := h.moveAside(dir, trashSuffix); err != nil {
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
	names, err := h.cfg.FS.ReadDir(h.groupsDir())
	if err != nil {
		return err
	}
	for _, name := range names {
		match := folderPattern.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		number, err := strconv.ParseUint(match[1], 10, 64)
		if id := GroupID(number); err == nil && h.group(id) == nil && !keep(id) {
			if err := h.erase(id, filepath.Join(h.groupsDir(), strings.TrimSuffix(name, match[2]))); err != nil {
				return err
			}
		}
	}
	return nil
}

// LogDirs returns the folders of the segmented logs under a broker's data
// folder. The parent of each is named after its group, as <name>.<id>.
func LogDirs(dataDir string) ([]string, error) {
	groups, err := os.ReadDir(filepath.Join(dataDir, groupsFolder))
	if err != nil {
		return nil, err
	}
	var dirs []string
	for _, group := range groups {
		dir := filepath.Join(dataDir, groupsFolder, group.Name(), logFolder)
		if match := folderPattern.FindStringSubmatch(group.Name()); match != nil && match[2] == "" {
			if _, err := os.Stat(dir); err == nil {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs, nil
}
