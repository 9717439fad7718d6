// Package peers starts the systems that logbench knows by name.
package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

// Running names the agent for a cluster that is already up.
const Running = "cluster"

// Config is what an agent is started with.
type Config struct {
	Dir       string   // empty, and the agent's alone
	Program   string   // in place of the one that the agent would build
	Brokers   []string // of the running cluster
	JVMWarmup time.Duration
	Log       io.Writer
}

var starters = map[string]func(context.Context, Config) (agent.Agent, error){
	Running:    joinRunning,
	"raftwood": startRaftwood,
	"kafka":    startKafka,
	"nats":     startNATS,
	"disk":     startDisk,
}

// Names lists the built-in agents.
func Names() []string { return slices.Sorted(maps.Keys(starters)) }

// Start returns one of the agents in [Names] once it is ready.
func Start(ctx context.Context, name string, cfg Config) (agent.Agent, error) {
	return starters[name](ctx, cfg)
}

// A kafkaAgent drives any cluster that speaks Kafka's protocol.
type kafkaAgent struct {
	cluster kafka.Cluster
	info    agent.Info
	cfg     Config
}

func joinRunning(_ context.Context, cfg Config) (agent.Agent, error) {
	if len(cfg.Brokers) == 0 {
		return nil, errors.New("no brokers are given")
	}
	info := agent.Info{Version: "a running cluster", Sync: "as the cluster and the topic are set"}
	return &kafkaAgent{kafka.Cluster{Brokers: cfg.Brokers}, info, cfg}, nil
}

func (a *kafkaAgent) Info() agent.Info { return a.info }

func (a *kafkaAgent) Run(ctx context.Context, spec load.Spec, progress func(float64)) (*load.Outcome, error) {
	run := func(hooks load.Hooks) (*load.Outcome, error) {
		if hooks.Progress = progress; spec.Client != kafka.Java {
			return load.Run(ctx, a.cluster, spec, hooks)
		}
		classPath, err := kafkaClassPath(ctx, a.cfg.Log)
		if err != nil {
			return nil, err
		}
		return a.cluster.RunJava(ctx, classPath, a.cfg.Dir, spec, hooks)
	}
	if a.cluster.Processes == nil {
		return run(load.Hooks{})
	}
	return a.cluster.Processes.Measure(ctx, run)
}

func (a *kafkaAgent) Close() error {
	if a.cluster.Processes != nil {
		a.cluster.Processes.Stop()
	}
	return nil
}

func startNATS(ctx context.Context, cfg Config) (agent.Agent, error) {
	program, _, err := build(ctx, cfg, "bench/nats", "logbench-nats")
	if err != nil {
		return nil, err
	}
	return agent.Exec(ctx, []string{program}, cfg.Dir, cfg.Log)
}

// build compiles a folder of the clone that holds the working folder, unless cfg names a program.
func build(ctx context.Context, cfg Config, folder, name string) (program, version string, err error) {
	if cfg.Program != "" {
		return cfg.Program, cfg.Program, nil
	}
	root, err := local.Output(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/raftwood/raftwood")
	source := filepath.Join(strings.TrimSpace(root), folder)
	if _, missing := os.Stat(source); err != nil || missing != nil {
		return "", "", errors.Join(ctx.Err(), fmt.Errorf("%s is built from source: run logbench inside a clone of Raftwood, or give the system a program", name))
	}
	program = filepath.Join(cfg.Dir, name)
	if _, err := local.Output(ctx, source, "go", "build", "-buildvcs=false", "-o", program, "."); err != nil {
		return "", "", err
	}
	commit, _ := local.Output(ctx, source, "git", "describe", "--always", "--dirty") // a copy without history has none
	return program, strings.TrimSpace(commit), nil
}
