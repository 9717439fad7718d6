// Package bench measures Raftwood, alone or beside other systems, and checks
// that every record comes back once, whole and in order.
//
// The driver, [Run], starts an agent for each system of a [Scenario] and has it
// carry each load several times. The [Results] are written for people or programs.
// docs/reference/logbench.md describes scenario files and the protocol of external agents.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/bench/internal/peers"
	"github.com/raftwood/raftwood/bench/internal/report"
	"github.com/raftwood/raftwood/bench/internal/scenario"
	"github.com/raftwood/raftwood/bench/internal/slowsync"
	"github.com/raftwood/raftwood/credentials"
)

// Config says what to run, and where.
type Config struct {
	Scenarios []*Scenario
	Brokers   []string // of the system "cluster"
	Dir       string   // under which started systems keep their data until the end; default: the temporary folder

	// Credentials are for the system "cluster" alone. Default: the environment's.
	Credentials *credentials.Credentials

	// JVMWarmup is how long a new Kafka cluster is loaded before its first run.
	// Much under 30 s, it is measured while it still compiles.
	JVMWarmup time.Duration

	// Log, if set, is told of each step, and gets what agents write to standard error.
	Log io.Writer
	// Progress, if set, is called from time to time with the share of the
	// present run's time that has passed, and with 1 when the run is over.
	Progress func(done float64)
}

// Run runs the scenarios in order. Within one, the systems take turns. A system
// stays up from its first run to its last. Faulty records are an error. If any
// run went to its end or was skipped there are Results, even with an error.
func Run(ctx context.Context, cfg Config) (*Results, error) {
	d := &driver{Config: cfg, agents: map[string]agent.Agent{}, runsLeft: map[string]int{}, absent: map[string]error{}}
	if d.Log == nil {
		d.Log = io.Discard
	}
	if d.Progress == nil {
		d.Progress = func(float64) {}
	}
	d.results = &report.Results{Format: report.Format, Started: time.Now(), Machine: local.Machine(cmp.Or(cfg.Dir, os.TempDir()))}
	err := d.runAll(ctx)
	if len(d.results.Scenarios) == 0 {
		return nil, err
	}
	return &Results{d.results}, errors.Join(err, d.results.Err())
}

type driver struct {
	Config
	dir      string
	agents   map[string]agent.Agent // that are up, by identity
	runsLeft map[string]int         // by identity
	absent   map[string]error       // why an agent did not start, by identity
	throttle *slowsync.Throttle     // if any run has a sync cost
	results  *report.Results
}

// A turn is one run.
type turn struct {
	name     string
	scenario *report.Scenario
	series   *report.Series
	system   scenario.System
	spec     load.Spec
}

func (t turn) slowed() bool { return t.spec.SyncCost > 0 }

// identity is the same for turns that can share their processes. A throttle stays
// with a process and delays its syncs even at no cost, so other turns get their own.
func (t turn) identity() string {
	return fmt.Sprintf("%s %q %q %t", t.system.Agent, t.system.Program, t.system.Command, t.slowed())
}

func plan(s *scenario.Scenario) (turns []turn, err error) {
	points, err := s.Points()
	if err != nil {
		return nil, err
	}
	results := &report.Scenario{Name: s.Name, Title: s.Title, Goals: s.Goals, Systems: map[string]agent.Info{}}
	for _, point := range points {
		series := make([]report.Series, len(s.Systems))
		for repeat := range s.Repeats {
			for place := range s.Systems {
				// The order turns, so that no system always goes first.
				i := (place + repeat) % len(s.Systems)
				series[i].Point, series[i].System = point.Label, s.Systems[i].Name
				name := strings.Join(strings.Fields(s.Name+" "+point.Label+" "+s.Systems[i].Name), " ")
				turns = append(turns, turn{name, results, &series[i], s.Systems[i], point.Specs[i]})
			}
		}
	}
	return turns, nil
}

func (d *driver) runAll(ctx context.Context) (err error) {
	var turns []turn
	for i, s := range d.Scenarios {
		if slices.ContainsFunc(d.Scenarios[:i], func(other *Scenario) bool { return other.s.Name == s.s.Name }) {
			return fmt.Errorf("two scenarios are named %s", s.s.Name)
		}
		more, err := plan(s.s)
		if err != nil {
			return err
		}
		turns = append(turns, more...)
	}
	for _, t := range turns {
		d.runsLeft[t.identity()]++
	}
	if slices.ContainsFunc(turns, turn.slowed) {
		if d.throttle, err = slowsync.New(); err != nil {
			return fmt.Errorf("sync-cost: %w", err)
		}
		defer d.throttle.Close()
	}
	if d.dir, err = os.MkdirTemp(d.Dir, "logbench-"); err != nil {
		return fmt.Errorf("make a folder for data: %w", err)
	}
	defer func() {
		for _, a := range d.agents {
			err = errors.Join(err, a.Close())
		}
		err = errors.Join(err, os.RemoveAll(d.dir))
	}()
	for i, t := range turns {
		outcome, err := d.run(ctx, t)
		if skip, ok := errors.AsType[agent.Skip](err); ok {
			d.enter(t.scenario)
			t.scenario.Skip(t.system.Name, string(skip))
			continue
		}
		if err != nil && len(turns) > 1 {
			return fmt.Errorf("%s: %w", t.name, err)
		}
		if err != nil {
			return err
		}
		if len(turns) > 1 {
			_, _ = fmt.Fprintf(d.Log, "%3d/%d %4.0fs  %s: %s\n", i+1, len(turns), time.Since(d.results.Started).Seconds(), t.name, report.Brief(outcome))
		}
	}
	return nil
}

func (d *driver) run(ctx context.Context, t turn) (*load.Outcome, error) {
	if err := d.checkRoom(t); err != nil {
		return nil, err
	}
	id := t.identity()
	if err := d.absent[id]; err != nil {
		return nil, err
	}
	if d.agents[id] == nil {
		a, err := d.start(ctx, t)
		if err != nil {
			d.absent[id] = err
			return nil, err
		}
		d.agents[id] = a
	}
	a := d.agents[id]
	// The last step stays open while the rest of the records are read back.
	outcome, err := a.Run(ctx, t.spec, func(done float64) { d.Progress(min(done, 0.999)) })
	d.Progress(1)
	if err == nil && t.spec.FloodQuota > 0 && outcome.FloodRate == 0 {
		err = errors.New("flood-quota: nothing of a flood got in; the system has no quotas, or the quota is too low for one batch")
	}
	if err != nil {
		return nil, err
	}
	d.enter(t.scenario)
	if len(t.series.Runs) == 0 {
		t.scenario.Series = append(t.scenario.Series, t.series)
	}
	t.series.Runs, t.scenario.Systems[t.system.Name] = append(t.series.Runs, outcome), a.Info()
	if d.runsLeft[id]--; d.runsLeft[id] == 0 {
		delete(d.agents, id)
		err = a.Close()
	}
	return outcome, err
}

func (d *driver) enter(s *report.Scenario) {
	if !slices.Contains(d.results.Scenarios, s) {
		d.results.Scenarios = append(d.results.Scenarios, s)
	}
}

func (d *driver) start(ctx context.Context, t turn) (agent.Agent, error) {
	s := t.system
	dir, err := os.MkdirTemp(d.dir, s.Name+"-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, err
	}
	if s.Agent != peers.Running {
		_, _ = fmt.Fprintf(d.Log, "Starting %s, with data in %s until the end.\n", s.Name, dir)
	}
	var throttle *slowsync.Throttle
	if t.slowed() {
		throttle = d.throttle
	}
	if s.Command != nil {
		return agent.Exec(ctx, s.Command, dir, d.Log, throttle)
	}
	return peers.Start(ctx, s.Agent, peers.Config{
		Dir: dir, Program: s.Program, Brokers: d.Brokers, Credentials: d.Credentials, Throttle: throttle, JVMWarmup: d.JVMWarmup, Log: d.Log,
	})
}

// checkRoom refuses a run whose max-bytes, or else retention.bytes, would let it fill the disk.
// The first counts twice for the warm-up, and the second since retention lags.
func (d *driver) checkRoom(t turn) error {
	key, limit := "max-bytes", float64(t.spec.MaxBytes)
	if kept, err := strconv.ParseInt(t.spec.Settings["retention.bytes"], 10, 64); err == nil && limit == 0 && t.spec.Rate == 0 && t.spec.Count == 0 {
		key, limit = "retention.bytes", float64(kept)*float64(t.spec.Partitions)
	}
	need := 2 * limit * float64(cmp.Or(t.spec.Replicas, local.Nodes))
	if free, err := local.FreeBytes(d.dir); err == nil && float64(free) < need && t.system.Agent != peers.Running {
		return fmt.Errorf("the run may keep %s, but %s has %s free: lower %s", humanize.SIWithDigits(need, 1, "B"), d.dir, humanize.Bytes(uint64(free)), key)
	}
	return nil
}
