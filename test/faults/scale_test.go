//go:build faults

package faults

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/test/checker"
)

// scaleScene is three brokers under the full load, and machines for more.
func scaleScene(t *testing.T, spares int, flags ...string) *scene {
	program, err := buildForFaults()
	if err != nil {
		t.Fatal(err)
	}
	seed := *seedFlag
	if seed == 0 {
		seed = uint64(time.Now().UnixNano())
		t.Logf("seed %d", seed)
	}
	s := newScene(t, brokers, seed, newTally()).onProcesses(program).withStore()
	for range spares {
		s.processes.addMachine(s.network)
	}
	for _, id := range s.network.machines {
		s.processes.AddFlags(id, flags...)
	}
	s.begin(append(workloads(0), tieredWorkloads()...)...)
	return s
}

func (s *scene) expectCleanVerdict() {
	s.awaitHealth()
	verdict := s.end(waitTimeout)
	if s.t.Log(verdict); len(verdict.Anomalies) > 0 || verdict.Acknowledged == 0 {
		s.t.Fail()
	}
}

// addBallast stores enough for moves to last while faults strike.
func (s *scene) addBallast() {
	const batches, batchBytes = 8, 256 << 10
	ballast := checker.Topic{Name: "ballast", Partitions: 5}
	if err := ballast.Create(s.t.Context(), s.network.addrs()); err != nil {
		s.t.Fatal(err)
	}
	link := checker.NewLink(s.network.addrs()...)
	defer link.Close()
	for i := range ballast.Partitions * batches {
		s.await("a write", func() error {
			_, err := link.Produce(checker.ProduceRequest(ballast.Name, i/batches, acksAll, batchOf(make([]byte, batchBytes))))
			return err
		})
	}
}

// harass strikes while replicas move: first at the controller's leader, then at a
// broker that is coming or going, and then at one that is staying.
func (s *scene) harass(changing, staying []int32) {
	moving := s.askLayout("moves", inspect.Layout, func(l clustermsg.Layout) error {
		if l.Moving == 0 {
			return fmt.Errorf("nothing moves in %+v", l)
		}
		return nil
	})
	kill := func(id int32) func() { s.kill(id); return s.restarter(id) }
	isolate := func(id int32) func() {
		var releases []func()
		for _, other := range s.network.others(id) {
			releases = append(releases, s.silenceBothWays(id, other))
		}
		return together(releases...)
	}
	freeze := func(id int32) func() {
		s.processes.Signal(id, syscall.SIGSTOP)
		return func() { s.processes.Signal(id, syscall.SIGCONT) }
	}
	anyOf := func(ids []int32) int32 { return ids[s.random.IntN(len(ids))] }
	for _, blow := range []struct {
		name   string
		victim int32
		strike func(int32) (heal func())
	}{
		{"kill", moving.Leader, kill},
		{"isolate", anyOf(changing), isolate},
		{"kill", anyOf(changing), kill},
		{"SIGSTOP", anyOf(staying), freeze},
	} {
		s.note("%s broker %d", blow.name, blow.victim)
		heal := blow.strike(blow.victim)
		notify.Sleep(s.t.Context(), time.Second, nil) // until it is noticed
		s.linger(maxHold / 2)
		heal()
		s.linger(maxHold / 2)
	}
}

func (s *scene) expectEven(layout clustermsg.Layout, voters int) {
	s.t.Helper()
	var held []int
	for _, b := range layout.Brokers {
		if held = append(held, b.Replicas); b.Voter {
			voters--
		}
	}
	const stagingPartitions = 2 // which follow their targets
	if voters != 0 || slices.Max(held)-slices.Min(held) > 1+stagingPartitions {
		s.t.Fatalf("the brokers are %+v", layout.Brokers)
	}
}

func TestGrowToFiveAndShrinkToThree(t *testing.T) {
	t.Parallel()
	s := scaleScene(t, 2, "--copy-rate", "1MiB")
	s.addBallast()

	s.join(4)
	s.join(5)
	s.awaitServing(4, 5)
	s.harass([]int32{4, 5}, []int32{1, 2, 3})
	s.expectEven(s.awaitBalance(), 5)
	s.awaitHealth()

	s.decommission(1)
	s.decommission(4)
	s.harass([]int32{1, 4}, []int32{2, 3, 5})
	s.awaitLeaving(1)
	s.awaitLeaving(4)
	s.expectEven(s.awaitBalance(), 3)

	// The founders' --peers are now out of date, and the contact of broker 5 may be gone.
	s.kill(s.network.ids...)
	s.restart(s.network.ids...)
	s.expectCleanVerdict()
}

func TestReplaceADeadBroker(t *testing.T) {
	t.Parallel()
	s := scaleScene(t, 1)
	s.kill(2)
	s.join(4)
	s.awaitServing(4)
	s.decommission(2)
	s.awaitLeaving(2)
	s.expectEven(s.awaitBalance(), 3)
	s.awaitHealth()

	s.kill(1) // the two that are left are a majority only if the new one votes
	s.awaitWrites(3, 4)
	s.restart(1, 2)
	s.awaitFarewell(2)
	s.expectCleanVerdict()
}
