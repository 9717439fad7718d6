//go:build faults

package faults

import (
	"slices"
	"time"
)

// ambush is how long a power cut waits for the operation that it aims at.
const ambush = 1500 * time.Millisecond

// cutPower cuts n brokers' power at a file operation of the first, of the kind
// that has been aimed at the least. The others lose theirs a moment later.
func cutPower(n int) func(*scene) injury {
	return func(s *scene) injury {
		ids := s.pick(n)
		d := s.nodes.disks[ids[0]]
		s.aim(d)
		s.within(ambush, d.Off)
		since := time.Now()
		s.blackOut(ids...)
		return injury{since: since, working: s.survivors(ids), heal: s.restarter(ids...)}
	}
}

// cutPowerInStartUp cuts the power again while brokers recover from a cut.
func cutPowerInStartUp(s *scene) injury {
	ids := s.pick(1 + s.random.IntN(len(s.network.ids)))
	s.blackOut(ids...)
	s.linger(2 * time.Second)
	for range 3 {
		d := s.nodes.disks[ids[0]]
		s.aim(d)
		s.restart(ids...)
		s.within(ambush, d.Off)
		s.blackOut(ids...)
	}
	return injury{heal: s.restarter(ids...)}
}

// aim sets a disk's power to fail at one of the operations that have had the fewest cuts.
func (s *scene) aim(d *disk) {
	const choices = 5
	sites := d.sitesMet()
	s.random.Shuffle(len(sites), func(i, j int) { sites[i], sites[j] = sites[j], sites[i] })
	sites = s.tally.leastAimedAt(sites, choices)
	s.note("  at one of %q", sites)
	d.cutWhen(func(site string) bool {
		if !slices.Contains(sites, site) {
			return false
		}
		s.tally.cutAt(site)
		return true
	})
}

func (s *scene) blackOut(ids ...int32) {
	s.nodes.cutPower(ids...)
	for _, id := range ids {
		s.down[id] = true
	}
}
