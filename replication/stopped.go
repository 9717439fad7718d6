package replication

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// StoppedLogs reads the logs of stopped brokers as their next start would find them, with
// the journal replayed, and changes nothing in their folders. Its zero value is ready.
type StoppedLogs struct {
	journals map[string]*journal.Journal // by path
	overlay  overlay
}

// Open opens a log read-only. The one opened before must be closed by then.
func (s *StoppedLogs) Open(dir string) (*log.Log, error) {
	if err := s.overlay.clear(); err != nil {
		return nil, err
	}
	cfg := log.Config{FS: &s.overlay, Dir: dir}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	replica := filepath.Dir(absolute)
	if f, ok := parseFolder(replica); ok && filepath.Base(filepath.Dir(replica)) == groupsFolder {
		j, err := s.journalAt(filepath.Join(replica, "..", "..", journalFile))
		if err != nil {
			return nil, err
		}
		cfg.Journal = unreleased{j.Stream(uint64(f.id))}
	}
	if err := log.Replay(cfg); err != nil {
		return nil, err
	}
	cfg.ReadOnly = true
	return log.Open(cfg)
}

func (s *StoppedLogs) journalAt(path string) (*journal.Journal, error) {
	if s.journals[path] == nil {
		j, err := journal.Open(journal.Config{FS: vfs.OS, Path: path, ReadOnly: true})
		if err != nil {
			return nil, err
		}
		if s.journals == nil {
			s.journals = map[string]*journal.Journal{}
		}
		s.journals[path] = j
	}
	return s.journals[path], nil
}

// Close returns an error if a journal was damaged or lost, since any log may then have lacked its last entries.
func (s *StoppedLogs) Close() error {
	err := s.overlay.clear()
	for path, j := range s.journals {
		if damage := j.Damage(); damage != nil && (!errors.Is(damage, fs.ErrNotExist) || dependsOnJournal(filepath.Dir(path))) {
			err = errors.Join(err, fmt.Errorf("the logs may lack their last entries: %w", damage))
		}
		err = errors.Join(err, j.Close())
	}
	return err
}

// dependsOnJournal reports whether a stopped broker's folder says that its logs need the journal.
func dependsOnJournal(dir string) bool {
	votes := &boltFile{path: filepath.Join(dir, votesFile)}
	defer votes.close()
	if checkBoltRoots(votes.path) != nil || votes.guard(func() error { return votes.reopen(false) }) != nil {
		return false
	}
	var record folderRecord
	data, err := votes.get(folderRecordKey)
	return err == nil && json.Unmarshal(data, &record) == nil && record.Journaled && !record.Closed
}

// unreleased keeps a stream's records after a replay, since another folder of its group may need them.
type unreleased struct{ journal.Stream }

func (unreleased) Release() {}

// overlay is a file system that puts a temporary copy in the place of the one file
// that is opened for writing.
type overlay struct {
	vfs.FS
	path, copy string
}

func (o *overlay) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if mode != vfs.ReadOnly {
		original, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer original.Close()
		temporary, err := os.CreateTemp("", "raftwood-segment")
		if err != nil {
			return nil, err
		}
		o.path, o.copy = path, temporary.Name()
		_, err = io.Copy(temporary, original)
		if err := errors.Join(err, temporary.Close()); err != nil {
			return nil, err
		}
	}
	if path == o.path {
		path = o.copy
	}
	return o.FS.Open(path, mode)
}

func (o *overlay) clear() error {
	err := os.RemoveAll(o.copy)
	*o = overlay{FS: vfs.OS}
	return err
}
