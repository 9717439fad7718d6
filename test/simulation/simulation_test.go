package simulation

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("simulation.seed", 1, "the first history's seed; each later one has the next")
	histories = flag.Int("simulation.histories", 0, "how many histories to run")
	runTime   = flag.Duration("simulation.time", 0, "how long to run histories for")
	showTrace = flag.Bool("simulation.trace", false, "print each history, and not only one that fails")
)

// quickHistories is how many run without flags.
const quickHistories = 6

func isQuick() bool { return *histories == 0 && *runTime == 0 }

func skipIfQuick(t *testing.T) {
	if isQuick() {
		t.Skip("it runs with -simulation.time or -simulation.histories")
	}
}

// totals is what a run has covered.
type totals struct {
	histories, withController, failed int
	simulated                         time.Duration
	commits, terms                    int
	slowestRecovery                   time.Duration
	slowestSeed                       uint64
	faults                            map[faultKind]int
}

// check runs a history, and fails the test if that breaks a rule.
func (sum *totals) check(t *testing.T, s scenario) {
	t.Helper()
	h, took := simulate(t, s)
	if v := h.model.failure(); v != nil {
		sum.failed++
		t.Errorf("%v\n%v\n%v\nTo try this seed again, run %s with -simulation.seed %d -simulation.histories 1 -count 20",
			v, s, &h.trace, t.Name(), s.seed)
	} else if *showTrace {
		t.Logf("%v\n%v", s, &h.trace)
	}

	sum.histories++
	sum.simulated += took
	if h.slowestRecovery > sum.slowestRecovery {
		sum.slowestRecovery, sum.slowestSeed = h.slowestRecovery, s.seed
	}
	if s.withController {
		sum.withController++
	}
	for _, g := range h.model.groups {
		sum.commits += len(g.committed)
	}
	sum.terms += len(h.model.winners)
	if sum.faults == nil {
		sum.faults = map[faultKind]int{}
	}
	for kind, count := range h.injected {
		sum.faults[kind] += count
	}
}

func (sum *totals) String() string {
	var faults int
	var table strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(sum.faults)) {
		faults += sum.faults[kind]
		fmt.Fprintf(&table, "\n%9d %s", sum.faults[kind], kind)
	}
	return fmt.Sprintf("%d histories (%d with the controller, %d failed), %.2f simulated hours, %d commits, %d elections, recovery within %.1f s (seed %d), %d faults:%s",
		sum.histories, sum.withController, sum.failed, sum.simulated.Hours(), sum.commits, sum.terms, sum.slowestRecovery.Seconds(), sum.slowestSeed, faults, &table)
}

func TestRandomHistories(t *testing.T) {
	const maxFailures = 10
	count := *histories
	if isQuick() {
		count = quickHistories
	}
	var sum totals
	for began := time.Now(); (count == 0 || sum.histories < count) && (*runTime == 0 || time.Since(began) < *runTime) && sum.failed < maxFailures; {
		sum.check(t, newScenario(*firstSeed+uint64(sum.histories)))
	}
	t.Log(&sum)
}

// Each of these seeds reaches a rare state nearly every time.
func TestRareHistories(t *testing.T) {
	for name, seed := range map[string]uint64{
		"a voter is restored while four voters become three":         103889,
		"a pair's survivor loses entries that its new partner holds": 202358,
	} {
		t.Run(name, func(t *testing.T) { new(totals).check(t, newScenario(seed)) })
	}
}

// withEveryFault returns a scenario with the controller, whose faults include many joins and drains.
func withEveryFault(seed uint64, founders int) scenario {
	s := newScenario(seed)
	s.founders, s.withController, s.writeCaching, s.rounds = founders, true, false, 2
	s.faults = slices.Concat(slices.Sorted(faultKinds(true)), []faultKind{join, drain, join, drain})
	s.stepTime, s.faultTime = 100*time.Millisecond, 400*time.Millisecond
	return s
}

func TestThreeBrokersWithTheController(t *testing.T) {
	var sum totals
	sum.check(t, withEveryFault(*firstSeed, 3))
	t.Log(&sum)
}

func TestTwentyFiveBrokers(t *testing.T) {
	skipIfQuick(t)
	var sum totals
	sum.check(t, withEveryFault(*firstSeed, 25))
	t.Log(&sum)
}
