//go:build faults

package faults

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/checker"
)

var (
	seedFlag     = flag.Uint64("faults.seed", 1, "chooses the faults, their order and their victims; 0 draws a seed")
	durationFlag = flag.Duration("faults.duration", 0, "how long to go on; by default, until each fault has happened once")
	onlyFlag     = flag.String("faults.only", "", "a regular expression for the names of the faults to use")
	goalsFlag    = flag.Bool("faults.goals", false, "fail if writes resume later than promised; needs an idle machine")
)

const brokers = 3

// workloads have small segments, so that faults meet rolls, cleaning and catch-up by copy.
func workloads(skew time.Duration) []checker.Workload {
	return []checker.Workload{
		&checker.Records{Topic: checker.Topic{Name: "kept", Partitions: 3, SegmentBytes: 256 << 10}, Members: 2},
		&checker.Records{Topic: checker.Topic{Name: "retained", Partitions: 1, SegmentBytes: 32 << 10, Cleaning: checker.Cleaning{RetainBytes: 96 << 10}}},
		&checker.Records{Topic: checker.Topic{Name: "compacted", Partitions: 1, SegmentBytes: 32 << 10, Cleaning: checker.Cleaning{Compact: true}}},
		&checker.Transfers{Topic: checker.Topic{Name: "accounts", Partitions: 3, SegmentBytes: 256 << 10}},
		&checker.Staged{Topic: checker.Topic{Name: "delayed", Partitions: 2, SegmentBytes: 256 << 10}, Skew: skew},
		&checker.Queues{Topic: checker.Topic{Name: "jobs", Partitions: 2, SegmentBytes: 256 << 10}},
	}
}

// furtherWorkloads run in TestMix alone.
func furtherWorkloads() []checker.Workload {
	return []checker.Workload{
		&checker.Records{Topic: checker.Topic{Name: "assigned", Partitions: 2, SegmentBytes: 256 << 10}, Members: 2, BrokerAssigns: true},
		&checker.Relay{Topic: checker.Topic{Name: "relayed", Partitions: 1, SegmentBytes: 256 << 10}},
		&checker.Routed{Topic: checker.Topic{Name: "routed", Partitions: 2, SegmentBytes: 256 << 10}},
		&checker.Retried{Queue: "retried"},
		&checker.Changes{Prefix: changingPrefix},
		&checker.Redrives{Topic: checker.Topic{Name: "bills", Partitions: 2, SegmentBytes: 64 << 10}},
	}
}

func idsAndTicks(skew time.Duration) []checker.Workload {
	return []checker.Workload{
		&checker.DelayIDs{Topic: checker.Topic{Name: "reminders", Partitions: 1, SegmentBytes: 256 << 10}, Skew: skew},
		&checker.Ticks{Topic: checker.Topic{Name: "ticks", Partitions: 1}, Skew: skew},
	}
}

func twoPhase(recovers bool) checker.Workload {
	return &checker.TwoPhase{Topic: checker.Topic{Name: "prepared", Partitions: 2, SegmentBytes: 256 << 10}, Recovers: recovers}
}

// TestMix runs rounds, on each rig in turn, and every other pair with TLS. A round has
// a new cluster and its own verdict, which bounds memory and disk however long the run.
func TestMix(t *testing.T) {
	only, err := regexp.Compile(*onlyFlag)
	if err != nil {
		t.Fatal(err)
	}
	chosen := slices.Clone(allFaults)
	if *durationFlag > 0 || *onlyFlag != "" {
		chosen = append(append(chosen, slowFaults...), lostMajority)
	}
	chosen = slices.DeleteFunc(chosen, func(f fault) bool { return !only.MatchString(f.name) })
	if len(chosen) == 0 {
		t.Fatalf("no fault matches %q", only)
	}
	program, err := buildForFaults()
	if err != nil {
		t.Fatal(err)
	}
	seed, total, began := *seedFlag, newTally(), time.Now()
	if seed == 0 {
		seed = uint64(began.Unix())
	}
	t.Logf("seed %d", seed)
	long := *durationFlag > 0
	timeIsUp := func() bool { return long && time.Since(began) > *durationFlag }

	for round := seed; !timeIsUp() && (long || round < seed+2) && !t.Failed(); round++ {
		t.Run(fmt.Sprint("seed=", round), func(t *testing.T) {
			s := newScene(t, brokers, round, total)
			if round%4 >= 2 {
				s.network.useTLS(t)
			}
			if round%2 == 0 {
				s.onNodes()
			} else {
				s.onProcesses(program)
			}
			playRound(s.withStore(), chosen, long, timeIsUp)
		})
	}
	t.Logf("seed %d, %v\n%v", seed, time.Since(began).Round(time.Second), total)
	if *onlyFlag == "" && total.verdict.Evicted == 0 {
		t.Error("no record was read back from the object store")
	}
	if *goalsFlag {
		for _, missed := range total.missedGoals() {
			t.Error(missed)
		}
	}
}

// playRound has each fault once. A long run mixes half of them with another. A
// short one has them all alone, and then a few mixed.
func playRound(s *scene, chosen []fault, long bool, timeIsUp func() bool) {
	const mixedInShortRun = 3
	deck := s.possible(chosen)
	// A round without clock jumps can hold delays to this process's clock. With TLS, a jump
	// would rightly make the certificates invalid.
	if long && s.random.IntN(2) == 0 || s.network.certs.Cert != "" {
		deck = slices.DeleteFunc(deck, func(f fault) bool { return f.layer == clocks })
	}
	if len(deck) == 0 {
		return
	}
	isLast := func(f fault) bool { return f.name == lostMajority.name }
	endsInLoss := slices.ContainsFunc(deck, isLast)
	if deck = slices.DeleteFunc(deck, isLast); endsInLoss {
		s.network.spares = []int32{s.processes.addMachine(s.network), s.processes.addMachine(s.network)}
	}
	s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	var skew time.Duration
	if slices.ContainsFunc(deck, func(f fault) bool { return f.layer == clocks }) {
		skew = maxJump
	}
	s.begin(append(slices.Concat(workloads(skew), furtherWorkloads(), tieredWorkloads(), idsAndTicks(skew)), twoPhase(endsInLoss))...)
	for i, f := range deck {
		if i == len(deck)/2 {
			s.startBackup()
		}
		switch {
		case timeIsUp():
		case long && s.random.IntN(2) == 0:
			s.suffer(s.mix(f, deck)...)
		default:
			if *goalsFlag && f.goal == afterSilence {
				time.Sleep(stallMemory)
			}
			s.suffer(f)
		}
	}
	if !long {
		for _, f := range deck[:min(mixedInShortRun, len(deck))] {
			s.suffer(s.mix(f, deck)...)
		}
	}
	if endsInLoss && !timeIsUp() {
		s.suffer(lostMajority)
	}
	if skew > 0 { // what was staged by a fast clock is due by that clock
		for _, id := range s.network.ids {
			s.processes.setClock(id, skew)
		}
	}
	verdict := s.end(waitTimeout)
	s.tally.verdict.Add(verdict)
	if len(verdict.Anomalies) > 0 {
		s.t.Error(verdict)
	} else {
		s.t.Log(verdict)
	}
}
