package simulation

import (
	"flag"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/replication"
)

// plantedBug makes the brokers behave as if they had a bug, from outside.
type plantedBug struct {
	name  string
	plant func(*scenario)
	// faults bring it out soon. Random histories have them too, among others.
	faults []faultKind
	breaks rule
}

var plantedBugs = []plantedBug{
	{
		name:   "any ping renews the lease",
		faults: []faultKind{stall},
		breaks: staleRead,
		plant: func(s *scenario) {
			s.wrapConn = tap(nil, func(kind byte, _, reply []byte) {
				if kind == callPing { // whether or not the follower has given up on this leader
					le.PutUint64(reply[pongSessionAt:], 1)
					le.PutUint64(reply[pongGrantAt:], uint64(900*time.Millisecond))
				}
			})
		},
	},
	{
		name:   "the journal is not synced",
		faults: []faultKind{blackout, powerCut},
		breaks: commitChanged,
		plant:  func(s *scenario) { s.wrapDisk = skipSyncs("journal") },
	},
	{
		name:   "segments are not synced",
		faults: []faultKind{blackout, powerCut},
		breaks: commitChanged,
		plant:  func(s *scenario) { s.wrapDisk, s.largeWrites = skipSyncs("*.seg"), 0.05 },
	},
	{
		name:   "folders are not synced",
		faults: []faultKind{blackout, checkpoint},
		breaks: noProgress,
		plant: func(s *scenario) {
			s.wrapDisk = func(fs vfs.FS) vfs.FS { return unsyncedLogFolders{fs} }
		},
	},
	{
		name:   "a power cut passes for a restart under write caching",
		faults: []faultKind{powerCut, partition, partition},
		breaks: commitChanged,
		plant: func(s *scenario) {
			s.writeCaching, s.wrapDisk = true, func(fs vfs.FS) vfs.FS { return oneBoot{fs} }
		},
	},
	{
		name:   "a voter does not compare logs",
		faults: []faultKind{partition, kill},
		breaks: commitChanged,
		plant: func(s *scenario) {
			s.wrapConn = tap(func(kind byte, call []byte) {
				if kind == callVote {
					le.PutUint64(call[envelopeLogTermAt:], math.MaxUint64)
				}
			}, func(kind byte, _, reply []byte) {
				if kind == callStatus {
					clear(reply[statusIndexAt:][:8])
					clear(reply[statusLogTermAt:][:8])
					clear(reply[min(statusCommitAt, len(reply)):])
				}
			})
		},
	},
	{
		name:   "a voter forgets its term and vote",
		faults: []faultKind{partition, kill},
		breaks: twoLeaders,
		plant: func(s *scenario) {
			s.wrapConn = tap(nil, func(kind byte, call, reply []byte) {
				switch kind {
				case callStatus:
					reply[statusHasLeaderAt] = 0
					clear(reply[statusTermAt:][:8])
				case callVote:
					if le.Uint64(reply[statusTermAt:]) == le.Uint64(call[envelopeTermAt:]) {
						reply[statusOKAt] = 1
					}
				}
			})
		},
	},
}

// unsyncedFiles skips the syncs of the files whose names match a pattern.
type unsyncedFiles struct {
	vfs.FS
	pattern string
}

func skipSyncs(pattern string) func(vfs.FS) vfs.FS {
	return func(fs vfs.FS) vfs.FS { return unsyncedFiles{fs, pattern} }
}

func (u unsyncedFiles) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := u.FS.Open(path, mode)
	if matches, _ := filepath.Match(u.pattern, filepath.Base(path)); matches && err == nil {
		file = unsyncedFile{file}
	}
	return file, err
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }

type unsyncedLogFolders struct{ vfs.FS }

func (u unsyncedLogFolders) SyncDir(dir string) error {
	if filepath.Base(dir) == "log" {
		return nil
	}
	return u.FS.SyncDir(dir)
}

type oneBoot struct{ vfs.FS }

func (oneBoot) Boot() uint64 { return 1 }

var plantedTries = flag.Int("simulation.tries", 0, "run at least this many histories with each planted bug, to see how many catch it")

func TestPlantedBugsAreCaught(t *testing.T) {
	skipIfQuick(t)
	// The rarest bug shows in about one history of thirty, so it is all but sure to within these.
	const maxHistories = 1000
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			caught := map[rule]int{}
			ran := 0
			for ; ran < *plantedTries || ran < maxHistories && caught[bug.breaks] == 0; ran++ {
				s := newScenario(*firstSeed + uint64(ran))
				s.founders, s.withController, s.writeCaching, s.largeWrites = 3, false, false, 0
				s.storages, s.faults = []replication.Storage{replication.RecordLog}, bug.faults
				s.faultTime = 700 * time.Millisecond
				bug.plant(&s)
				h, _ := simulate(t, s)
				if v := h.model.failure(); v != nil {
					if caught[v.rule]++; *showTrace {
						t.Logf("%v\n%v", s, &h.trace)
					}
				}
			}
			t.Logf("in %d histories: %v", ran, caught)
			if caught[bug.breaks] == 0 {
				t.Errorf("no history showed %q", bug.breaks)
			}
		})
	}
}
