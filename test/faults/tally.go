//go:build faults

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/raftwood/raftwood/test/checker"
)

// tally sums up the rounds of a run, which follow one another.
type tally struct {
	verdict        checker.Verdict
	faults         int
	kinds          map[string]*kindTally
	clockElections int
	twinElections  int
	peakMemory     int64

	mu    sync.Mutex // power cuts are counted on the brokers' goroutines
	aimed map[string]int
	cuts  map[string]int
}

type kindTally struct {
	alone, mixed int
	goal         time.Duration
	pauses       []time.Duration // sorted
}

func newTally() *tally {
	return &tally{kinds: map[string]*kindTally{}, aimed: map[string]int{}, cuts: map[string]int{}}
}

func (t *tally) count(f fault, mixed bool) {
	if t.faults++; t.kinds[f.name] == nil {
		t.kinds[f.name] = &kindTally{goal: f.goal}
	}
	if mixed {
		t.kinds[f.name].mixed++
	} else {
		t.kinds[f.name].alone++
	}
}

func (t *tally) resumed(f fault, after time.Duration) {
	kind := t.kinds[f.name]
	kind.pauses = append(kind.pauses, after.Round(time.Millisecond))
	slices.Sort(kind.pauses)
}

// leastAimedAt returns up to n sites, and counts them as aimed at. A cut counts
// for more, so that operations which seldom happen get their turn.
func (t *tally) leastAimedAt(sites []string, n int) []string {
	const cutWeight = 4
	t.mu.Lock()
	defer t.mu.Unlock()
	weight := func(site string) int { return t.aimed[site] + cutWeight*t.cuts[site] }
	slices.SortStableFunc(sites, func(a, b string) int { return weight(a) - weight(b) })
	sites = sites[:min(n, len(sites))]
	for _, site := range sites {
		t.aimed[site]++
	}
	return sites
}

func (t *tally) cutAt(site string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cuts[site]++
}

// missedGoals lists what was slower than promised.
func (t *tally) missedGoals() (missed []string) {
	for name, kind := range t.kinds {
		if n := len(kind.pauses); n > 0 && kind.goal > 0 && kind.pauses[n-1] > kind.goal {
			missed = append(missed, fmt.Sprintf("%s: writes resumed after %v, and the goal is %v", name, kind.pauses[n-1], kind.goal))
		}
	}
	if t.clockElections > 0 {
		missed = append(missed, fmt.Sprintf("%d elections followed clock jumps", t.clockElections))
	}
	if t.twinElections > 0 {
		missed = append(missed, fmt.Sprintf("%d elections came while a second process ran under a broker's id", t.twinElections))
	}
	return missed
}

func (t *tally) String() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "FAULT\tALONE\tMIXED\tWRITES RESUMED: MEDIAN\tWORST\tGOAL")
	for _, name := range slices.Sorted(maps.Keys(t.kinds)) {
		kind := t.kinds[name]
		var median, worst, goal any = "-", "-", "-"
		if n := len(kind.pauses); n > 0 {
			median, worst = kind.pauses[n/2], kind.pauses[n-1]
		}
		if kind.goal > 0 {
			goal = kind.goal
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%v\t%v\t%v\n", name, kind.alone, kind.mixed, median, worst, goal)
	}
	_ = table.Flush() // a Builder cannot fail
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(&out, "power cuts by operation: %v\n", t.cuts)
	fmt.Fprintf(&out, "elections after clock jumps: %d; beside a second process: %d; a broker's peak memory under a crowd: %d MiB\n", t.clockElections, t.twinElections, t.peakMemory>>20)
	fmt.Fprintf(&out, "%d faults; %v", t.faults, t.verdict)
	return out.String()
}
