//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

// waitTimeout is generous, since it only decides how soon a broken cluster fails.
const waitTimeout = 90 * time.Second

// scene is a cluster under the checker's load. Its methods are called from the
// test's goroutine.
type scene struct {
	t       testing.TB
	random  *rand.Rand
	tally   *tally
	network *network
	rig
	processes *processes // one of these two is the rig
	nodes     *nodes
	store     *objectStore // nil for none

	down    map[int32]bool
	leaders []int32 // of the probe topic, before the latest fault
	check   *checker.Check
	backup  *runningBackup // nil for none
	journal strings.Builder
	// mixed says that faults overlap, so that nothing is promised until all have healed.
	mixed bool
}

func newScene(t testing.TB, size int, seed uint64, tally *tally) *scene {
	return &scene{t: t, random: rand.New(rand.NewPCG(seed, 0)), tally: tally, network: newNetwork(t, size), down: map[int32]bool{}}
}

func (s *scene) onProcesses(program proctest.Program) *scene {
	s.processes = newProcesses(s.t, s.network, program)
	s.rig = s.processes
	s.t.Cleanup(s.keepEvidence)
	return s
}

func (s *scene) onNodes() *scene {
	s.nodes = newNodes(s.t, s.network, s.random.Uint64())
	s.rig = s.nodes
	s.t.Cleanup(s.keepEvidence)
	return s
}

// begin founds the cluster and starts the workloads.
func (s *scene) begin(workloads ...checker.Workload) {
	var cluster checker.Cluster
	for _, id := range s.network.machines {
		cluster.Addrs, cluster.Dirs = append(cluster.Addrs, s.network.clients[id].addr()), append(cluster.Dirs, s.dir(id))
	}
	for _, id := range s.network.ids {
		s.launch(id)
	}
	s.awaitInSync()
	for _, topic := range []checker.Topic{probeTopic, floodTopic} {
		if err := topic.Create(s.t.Context(), s.network.addrs()); err != nil {
			s.t.Fatal(err)
		}
	}
	var err error
	if s.check, err = checker.Start(s.t.Context(), cluster, workloads...); err != nil {
		s.t.Fatal(err)
	}
	s.awaitHealth()
}

// end lets the cluster recover for so long, stops it, and returns the verdict.
func (s *scene) end(waitTimeout time.Duration) checker.Verdict {
	s.awaitBackup()
	s.note("finishing")
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	s.check.Finish(ctx)
	if s.store != nil && ctx.Err() == nil {
		s.awaitRemoval()
	}
	s.kill(s.network.ids...)
	restored := s.judgeBackup()
	verdict := s.check.Judge()
	verdict.Add(restored)
	return verdict
}

// note adds a line to the journal, timed as the brokers' logs are.
func (s *scene) note(format string, args ...any) {
	fmt.Fprintf(&s.journal, "time=%s %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

// keepEvidence copies the journal, the logs and the data of a failed test.
func (s *scene) keepEvidence() {
	if !s.t.Failed() {
		return
	}
	kept, err := os.MkdirTemp("", "raftwood-faults-")
	if err != nil {
		s.t.Error(err)
		return
	}
	err = os.WriteFile(filepath.Join(kept, "journal"), []byte(s.journal.String()), 0o644)
	for _, id := range s.network.machines {
		folder := filepath.Join(kept, filepath.Base(s.dir(id)))
		err = errors.Join(err, os.WriteFile(folder+".log", []byte(s.output(id)), 0o644), os.CopyFS(folder, os.DirFS(s.dir(id))))
	}
	if s.store != nil {
		err = errors.Join(err, os.CopyFS(filepath.Join(kept, "objects"), os.DirFS(s.store.dir)))
	}
	if err != nil {
		s.t.Logf("some files could not be kept: %v", err)
	}
	s.t.Logf("the journal of faults, the brokers' logs and their data are in %s", kept)
}

// kill ends those of the brokers that run.
func (s *scene) kill(ids ...int32) {
	for _, id := range ids {
		if !s.down[id] {
			s.rig.kill(id)
			s.down[id] = true
		}
	}
}

// restart launches those of the brokers that do not run.
func (s *scene) restart(ids ...int32) {
	for _, id := range ids {
		if s.down[id] {
			s.launch(id)
			s.down[id] = false
		}
	}
}

func (s *scene) restarter(ids ...int32) func() { return func() { s.restart(ids...) } }

// pick returns n brokers, the first of which lately led a partition of the probe
// topic: a fault on any other would not interrupt the probes.
func (s *scene) pick(n int) []int32 {
	first := s.leaders[s.random.IntN(len(s.leaders))]
	others := s.network.others(first)
	s.random.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	ids := append([]int32{first}, others[:n-1]...)
	s.note("  on brokers %v", ids)
	return ids
}

func (s *scene) pickOne() int32 { return s.pick(1)[0] }

// linger lets the load run for a random time up to limit.
func (s *scene) linger(limit time.Duration) {
	notify.Sleep(s.t.Context(), time.Duration(s.random.Int64N(int64(limit))), nil)
}

// within polls done for at most limit, and reports whether it held.
func (s *scene) within(limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), limit)
	defer cancel()
	for !done() {
		if !notify.Sleep(ctx, 2*time.Millisecond, nil) {
			return false
		}
	}
	return true
}

// await fails the test if try never succeeds.
func (s *scene) await(what string, try func() error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	if err := checker.Persist(ctx, try); err != nil {
		s.note("gave up waiting for %s", what)
		s.t.Fatalf("gave up waiting for %s: %v", what, err)
	}
}

func (s *scene) awaitServing(ids ...int32) {
	for _, id := range ids {
		s.await("a start", func() error {
			serving, err := s.serving(id)
			if err != nil {
				s.t.Fatal(err)
			} else if !serving {
				err = fmt.Errorf("broker %d does not serve", id)
			}
			return err
		})
	}
}

// awaitInSync returns once each broker sees every replica of every topic in sync.
func (s *scene) awaitInSync() {
	s.awaitServing(s.network.ids...)
	for _, addr := range s.network.addrs() {
		link := checker.NewLink(addr)
		defer link.Close()
		s.await("all replicas to be in sync", func() error {
			view, err := link.Describe()
			if err != nil {
				return err
			}
			if len(view.Brokers) < len(s.network.ids) {
				return fmt.Errorf("%s knows %d brokers", addr, len(view.Brokers))
			}
			for _, topic := range view.Topics {
				for _, p := range topic.Partitions {
					if len(p.ISR) < len(p.Replicas) {
						return fmt.Errorf("%s-%d has the leader %d, and %v in sync", *topic.Topic, p.Partition, p.Leader, p.ISR)
					}
				}
			}
			return nil
		})
	}
}

func (s *scene) awaitHealth() {
	s.awaitInSync()
	s.awaitWrites(s.network.ids...)
}
