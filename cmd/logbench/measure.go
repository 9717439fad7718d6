package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/raftwood/raftwood/bench"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
)

type options struct {
	bench.Config
	lists    map[string]*string // by scenario key
	settings []string
	results  string
	profile  string
	login    string // the file of credentials
	baseline string
}

// measuring has cmd run the scenarios that load returns, and save the results under the name that it gives.
func measuring(cmd *cobra.Command, results string, load func(args []string) (string, []*bench.Scenario, error)) *cobra.Command {
	o, flags := options{lists: map[string]*string{}}, cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&o.Brokers, "brokers", nil, "`HOST:PORT`s of a running cluster (default: an embedded one)")
	flags.StringVar(&o.login, "credentials", "", "`FILE` with a login and TLS settings for --brokers (default: the RAFTWOOD_CLIENT_ variables)")
	o.lists["systems"] = flags.String("systems", "", "`NAMES` of the systems to start: raftwood, kafka, nats, disk, zmtp, zmq4, libzmq, pyzmq, jeromq, or the scenario's own")
	flags.StringVar(&o.baseline, "baseline", "", "`PROGRAM`, another build of raftwood, to run beside the one that is built from the clone")
	flags.StringVar(&o.Dir, "data", "", "`DIR` under which started brokers write (default: the temporary folder)")
	for name, help := range bench.Keys() {
		o.lists[name] = flags.String(name, "", help)
	}
	flags.StringArrayVar(&o.settings, "set", nil, "topic setting `NAME=VALUE`; may be repeated")
	o.lists["repeats"] = flags.String("repeats", "", "`NUMBER` of runs of each load (default 3 for a scenario, else 1)")
	flags.DurationVar(&o.JVMWarmup, "jvm-warmup", 40*time.Second, "`TIME` for which Kafka is loaded before its first run")
	flags.StringVar(&o.results, "results", results, "`DIR` to save JSON, CSV and HTML in")
	flags.StringVar(&o.profile, "cpu-profile", "", "`FILE` to write a profile of logbench itself to")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var name string
		if name, o.Scenarios, err = load(args); err != nil {
			return err
		}
		if err := o.override(flags.Changed); err != nil {
			return err
		}
		results, err := o.run(cmd.Context(), cmd.ErrOrStderr())
		if results == nil {
			return err
		}
		return errors.Join(err, results.Write(cmd.OutOrStdout(), bench.Table), save(results, o.results, name, cmd.ErrOrStderr()))
	}
	return cmd
}

// override puts the flags that were given into every scenario.
func (o *options) override(given func(flag string) bool) (err error) {
	for _, s := range o.Scenarios {
		for name, list := range o.lists {
			if given(name) {
				if err := s.Set(name, strings.Split(*list, ",")...); err != nil {
					return fmt.Errorf("--%w", err)
				}
			}
		}
		if given("set") {
			if err := s.Set("set", o.settings...); err != nil {
				return fmt.Errorf("--%w", err)
			}
		}
	}
	if given("baseline") {
		if err := o.addBaseline(); err != nil {
			return fmt.Errorf("--baseline: %w", err)
		}
	}
	switch {
	case given("brokers") && strings.TrimSpace(strings.Join(o.Brokers, "")) == "":
		return errors.New("--brokers is empty")
	case given("brokers") && !o.needsBrokers():
		return errors.New("--brokers is for the system named cluster: add --systems cluster")
	case given("credentials") && o.login == "":
		return errors.New("--credentials is empty")
	case given("credentials") && !given("brokers"):
		return errors.New("--credentials needs --brokers")
	case given("brokers"):
		o.Credentials, err = credentials.Load(o.login)
	}
	return err
}

func (o *options) addBaseline() error {
	if _, err := exec.LookPath(o.baseline); err != nil {
		return err
	}
	used := false
	for _, s := range o.Scenarios {
		added, err := s.AddBaseline(o.baseline)
		if err != nil {
			return err
		}
		used = used || added
	}
	if !used {
		return errors.New("no system is built from the clone: add --systems raftwood")
	}
	return nil
}

func (o *options) needsBrokers() bool {
	return slices.ContainsFunc(o.Scenarios, (*bench.Scenario).NeedsBrokers)
}

func (o *options) run(ctx context.Context, stderr io.Writer) (_ *bench.Results, err error) {
	if o.results != "" {
		// Now, so that a long run does not end with nowhere to save.
		if err := os.MkdirAll(o.results, 0o755); err != nil {
			return nil, err
		}
	}
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return nil, err
		}
		defer pprof.StopCPUProfile()
	}
	o.Log, o.Progress = stderr, progressBar(stderr)
	if len(o.Brokers) > 0 || !o.needsBrokers() {
		return bench.Run(ctx, o.Config)
	}
	dir, err := os.MkdirTemp(o.Dir, "logbench-")
	if err != nil {
		return nil, fmt.Errorf("make a folder for the embedded cluster: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: dir})
	if err != nil {
		return nil, fmt.Errorf("start the embedded cluster: %w", err)
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	_, _ = fmt.Fprintf(stderr, "Three embedded brokers, with data in %s until the end.\n", dir)
	o.Brokers, o.Credentials = cluster.Addrs(), new(credentials.Credentials)
	return bench.Run(ctx, o.Config)
}

// progressBar draws a bar for each run, and nothing unless w is a terminal.
func progressBar(w io.Writer) func(done float64) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return nil
	}
	const steps = 1000
	var bar *progressbar.ProgressBar
	return func(done float64) {
		if bar == nil || bar.IsFinished() {
			bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription("measuring"),
				progressbar.OptionClearOnFinish())
		}
		_ = bar.Set(int(done * steps))
	}
}
