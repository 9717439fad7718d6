//go:build faults

package faults

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/checker"
)

// A lone broker has no peer to hide a loss. Its power fails at each file
// operation of a start in turn, and then several times at each kind of operation
// that writes, rolls and cleaning make.
func TestPowerCutAtEveryOperation(t *testing.T) {
	t.Parallel() // it mostly waits for operations that do not come
	const id, cutsPerSite = 1, 3
	s := newScene(t, 1, *seedFlag, newTally()).onNodes()
	s.begin(
		&checker.Records{Topic: checker.Topic{Name: "kept", Partitions: 1, SegmentBytes: 8 << 10}, Members: 1},
		&checker.Records{Topic: checker.Topic{Name: "retained", Partitions: 1, SegmentBytes: 4 << 10, Cleaning: checker.Cleaning{RetainBytes: 16 << 10}}},
		&checker.Records{Topic: checker.Topic{Name: "compacted", Partitions: 1, SegmentBytes: 4 << 10, Cleaning: checker.Cleaning{Compact: true}}},
	)
	d := s.nodes.disks[id]
	var up atomic.Bool
	// cutAt restarts the broker, and cuts its power at the nth operation that
	// matches. It reports whether the broker was serving by then.
	cutAt := func(n int, what string, match func(site string) bool) bool {
		s.note("power cut at %s, number %d", what, n)
		d.cutWhen(func(site string) bool {
			if !match(site) {
				return false
			}
			if n--; n == 0 {
				s.tally.cutAt(site)
			}
			return n == 0
		})
		s.restart(id)
		s.within(5*time.Second, func() bool {
			started, err := s.serving(id)
			if d.Off() { // a start may fail or succeed after the cut
				return true
			} else if err != nil {
				t.Fatal(err)
			}
			up.Store(started)
			return false
		})
		s.blackOut(id)
		return up.Swap(false)
	}

	d.forgetSites()
	var sites []string
	s.await("the last operation of each kind of work", func() error {
		sites = d.sitesMet()
		for _, last := range []string{"sync journal", "rename manifest", "rename checkpoint", "rename checkpoint.earlier", "remove N.seg", "remove N.idx"} {
			if !slices.Contains(sites, last) {
				return fmt.Errorf("%q is not among the operations so far, %q", last, sites)
			}
		}
		return nil
	})
	s.blackOut(id)
	for n := 1; !cutAt(n, "any operation", func(string) bool { return true }); n++ {
	}
	for _, site := range sites {
		for n := range cutsPerSite {
			cutAt(1+n*n, site, func(met string) bool { return met == site && up.Load() })
		}
	}
	s.restart(id)
	s.awaitHealth()
	verdict := s.end(waitTimeout)
	t.Logf("power cuts by operation: %v\n%v", s.tally.cuts, verdict)
	if len(verdict.Anomalies) > 0 {
		t.Fail()
	}
}
