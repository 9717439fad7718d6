//go:build faults

package faults

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// harm changes a file at a position within it.
type harm func(file *os.File, at int64) error

func flipBit(file *os.File, at int64) error {
	var b [1]byte
	if _, err := file.ReadAt(b[:], at); err != nil {
		return err
	}
	b[0] ^= 1 << (at % 8)
	_, err := file.WriteAt(b[:], at)
	return err
}

func cutOff(file *os.File, at int64) error { return file.Truncate(at) }

// fileKinds match every kind of file in a data folder. Segments come twice, since they are the data.
var fileKinds = []string{
	"groups/*/log/*.seg", "groups/*/log/*.seg", "groups/*/log/*.idx", "groups/*/log/manifest", "groups/*/log/mark",
	"groups/*/checkpoint", "groups/controller.*/checkpoint", "groups/controller.*/log.db", "votes.db", "identity", "journal",
}

// damage harms some files of a stopped broker.
func damage(how harm) func(*scene) injury {
	const files = 3
	return func(s *scene) injury {
		id := s.pickOne()
		s.stop(id) // in good order, so that all it has is synced
		s.down[id] = true
		for range files {
			paths, _ := filepath.Glob(filepath.Join(s.dir(id), fileKinds[s.random.IntN(len(fileKinds))]))
			s.harmOne(paths, how)
		}
		return injury{heal: s.restarter(id), healed: func() { s.awaitRepair(id) }}
	}
}

// damageJournal harms the journal just when the segments depend on it.
func damageJournal(s *scene) injury {
	id := s.pickOne()
	s.blackOut(id)
	path := filepath.Join(s.dir(id), "journal")
	if s.random.IntN(2) == 0 {
		s.note("  its journal is deleted")
		if err := os.RemoveAll(path); err != nil {
			s.t.Fatal(err)
		}
	} else {
		// Damage in the very last batch would pass for a torn one.
		s.harm(path, func(file *os.File, _ int64) error {
			_, err := file.WriteAt(make([]byte, 16<<10), 0)
			return err
		})
	}
	return injury{working: s.survivors([]int32{id}), heal: s.restarter(id)}
}

// rotColdData flips a bit in a sealed segment of a running broker. On a
// follower, only the scrub can find that.
func rotColdData(s *scene) injury {
	id := s.pickOne()
	var sealed []string
	s.within(5*time.Second, func() bool {
		dirs, _ := replication.LogDirs(s.dir(id))
		for _, dir := range dirs {
			if paths, _ := filepath.Glob(filepath.Join(dir, "*.seg")); len(paths) > 1 {
				sealed = append(sealed, paths[:len(paths)-1]...)
			}
		}
		return len(sealed) > 0
	})
	s.harmOne(sealed, flipBit)
	return injury{since: time.Now(), working: s.network.ids, heal: func() {}, healed: func() { s.awaitRepair(id) }}
}

func (s *scene) harmOne(paths []string, how harm) {
	s.random.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	for _, path := range paths {
		if !strings.Contains(path, ".damaged") && s.harm(path, how) {
			return
		}
	}
	s.note("  found no file to harm")
}

// harm reports false if the file is empty or has gone.
func (s *scene) harm(path string, how harm) bool {
	data, err := os.ReadFile(path)
	// Zeros are mostly unused room in a Bolt file.
	if err != nil || !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
		return false
	}
	at := s.random.IntN(len(data))
	for data[at] == 0 {
		at = s.random.IntN(len(data))
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	} else if err == nil {
		err = errors.Join(how(file, int64(at)), file.Close())
	}
	if err != nil {
		s.t.Fatal(err)
	}
	s.note("  at byte %d of %d in %s", at, len(data), path)
	return true
}

// changingPrefix begins the names of the topics that come and go.
const changingPrefix = "changing"

// awaitRepair returns once every log of a broker is sound again, so that the
// next damage meets no other.
func (s *scene) awaitRepair(id int32) {
	dirs, err := replication.LogDirs(s.dir(id))
	if err != nil {
		s.t.Fatal(err)
	}
	for _, dir := range dirs {
		s.await(fmt.Sprintf("broker %d to replace what was damaged", id), func() error {
			if _, err := os.Stat(dir); err != nil && strings.HasPrefix(filepath.Base(filepath.Dir(dir)), changingPrefix) {
				return nil // awaitHealth waits for it, unless it was deleted
			}
			l, err := log.Open(log.Config{Dir: dir, ReadOnly: true})
			if err != nil {
				return err
			}
			defer l.Close()
			return l.Verify(s.t.Context(), nil)
		})
	}
	s.awaitHealth()
}
