//go:build faults

package faults

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// The two Bolt files. Elections write the first, and the workload that changes topics the second.
const (
	votesFile      = "votes.db"
	controllerFile = "log.db"
)

// awaitStrike waits for a fault to meet its operation. Beside another fault it may never.
func (s *scene) awaitStrike(struck func() bool) {
	if s.mixed {
		s.within(ambush, struck)
		return
	}
	s.await("a commit in a Bolt file", func() error {
		if !struck() {
			return errors.New("there was none")
		}
		return nil
	})
}

// cutPowerInBolt kills a leader, cuts a survivor's power at some write or sync of a commit,
// and then everyone's.
func cutPowerInBolt(file string) func(*scene) injury {
	return func(s *scene) injury {
		ids := s.pick(2)
		d, skip := s.nodes.disks[ids[1]], s.random.IntN(6)
		d.cutWhen(func(site string) bool {
			if !strings.HasSuffix(site, " "+file) {
				return false
			}
			if skip--; skip < 0 {
				s.tally.cutAt(site)
			}
			return skip < 0
		})
		s.kill(ids[0])
		s.awaitStrike(d.Off)
		s.blackOut(s.network.ids...)
		return injury{heal: s.restarter(s.network.ids...)}
	}
}

// failInBolt kills a leader, and fails half of one kind of operation in the survivors' Bolt
// files. A power cut on all then shows whether they trusted a commit that failed.
func failInBolt(kind faultfs.Kind, failure error) func(*scene) injury {
	return func(s *scene) injury {
		dead := s.pickOne()
		files := []string{votesFile, controllerFile}
		var failed [2]atomic.Bool
		// The votes fail only after the log. No room for them would stop the workload that writes the log.
		var votesFail atomic.Bool
		for _, id := range s.network.others(dead) {
			var count atomic.Uint64
			pattern := s.random.Uint64()
			s.nodes.disks[id].failWith(func(op faultfs.Op, _ <-chan struct{}) error {
				file := slices.Index(files, filepath.Base(op.Path))
				if file < 0 || file == 0 && !votesFail.Load() || op.Kind != kind || pattern>>(count.Add(1)%64)&1 == 0 {
					return nil
				}
				failed[file].Store(true)
				return failure
			})
		}
		s.awaitStrike(failed[1].Load)
		votesFail.Store(true)
		s.kill(dead)
		s.awaitStrike(failed[0].Load)
		return injury{
			heal: func() {
				for _, d := range s.nodes.disks {
					d.failWith(nil)
				}
				s.restart(dead)
			},
			healed: func() {
				s.note("  and a power cut on all")
				s.blackOut(s.network.ids...)
				s.restart(s.network.ids...)
				s.awaitHealth()
			},
		}
	}
}
