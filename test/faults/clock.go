//go:build faults

package faults

import (
	"slices"
	"time"
)

// maxJump keeps two clocks less than a day apart, after which brokers forget an
// idle producer.
const maxJump = 6 * time.Hour

// jumpClock sets a broker's wall clock forward or back. Healing is a jump the other way.
func jumpClock(s *scene) injury {
	id := s.pickOne()
	jump := []time.Duration{3 * time.Second, time.Minute, maxJump}[s.random.IntN(3)] * time.Duration(1-2*s.random.IntN(2))
	s.note("  by %v", jump)
	heal := func() { s.processes.setClock(id, 0) }
	if s.mixed {
		s.processes.setClock(id, jump)
		return injury{heal: heal}
	}
	// Leaders that return after an earlier fault would count as elections.
	s.within(5*time.Second, func() bool {
		leaders, _ := s.probeLeaders()
		return len(slices.Compact(slices.Sorted(slices.Values(leaders)))) == len(leaders)
	})
	_, before := s.probeLeaders()
	began := time.Now()
	s.processes.setClock(id, jump)
	return injury{
		since:   began,
		working: s.network.ids,
		verify:  func() { time.Sleep(time.Second) },
		heal:    heal,
		healed: func() {
			// A starved broker can cost a partition an election for each second
			// of silence, and another when its leadership returns.
			_, after := s.probeLeaders()
			elections, lasted := after-before, time.Since(began)
			s.tally.clockElections += elections
			if elections > 2*int(probeTopic.Partitions)*int(1+lasted.Seconds()) {
				s.t.Fatalf("%d elections in the %v after a clock jumped by %v", elections, lasted, jump)
			}
		},
	}
}
