// Package peers starts the systems that logbench knows by name.
package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/bench/internal/slowsync"
	"github.com/raftwood/raftwood/bench/internal/web"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
)

// Running names the agent for a cluster that is already up.
const Running = "cluster"

// Raftwood names the agent that starts Raftwood's brokers as processes.
const Raftwood = "raftwood"

// Config is what an agent is started with.
type Config struct {
	Dir         string                   // empty, and the agent's alone
	Program     string                   // in place of the one that the agent would build
	Brokers     []string                 // of the running cluster
	Credentials *credentials.Credentials // for it; nil for the environment's
	Throttle    *slowsync.Throttle       // for the brokers; nil unless the runs have a sync cost
	JVMWarmup   time.Duration
	Log         io.Writer
}

type starter = func(context.Context, Config) (agent.Agent, error)

var starters = map[string]starter{
	Running:    joinRunning,
	Raftwood:   startRaftwood,
	"kafka":    startKafka,
	"nats":     moduleStarter("nats"),
	"rabbitmq": startRabbitMQ,
	"disk":     startDisk,
	"zmtp":     echoStarter(goEcho("raftwood"), ""),
	"zmq4":     echoStarter(goEcho("stock"), "zmq4 checks no password, and has no CURVE"),
	"libzmq":   echoStarter(libzmqEcho, ""),
	"pyzmq":    echoStarter(pyzmqEcho, ""),
	"jeromq":   echoStarter(jeromqEcho, ""),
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

	raftwood  string        // the program, if it runs the brokers
	http      []string      // its brokers' HTTP ports
	coldQueue time.Duration // the warm-up that the first queue needs
}

func joinRunning(_ context.Context, cfg Config) (agent.Agent, error) {
	if len(cfg.Brokers) == 0 {
		return nil, errors.New("no brokers are given")
	}
	if cfg.Throttle != nil {
		return nil, errors.New("sync-cost needs brokers that logbench starts as processes: add --systems raftwood")
	}
	login, err := client.OrEnvironment(cfg.Credentials)
	if err != nil {
		return nil, err
	}
	info := agent.Info{Version: "a running cluster", Sync: "as the cluster and the topic are set"}
	return &kafkaAgent{cluster: kafka.Cluster{Brokers: cfg.Brokers, Credentials: login}, info: info, cfg: cfg}, nil
}

func (a *kafkaAgent) Info() agent.Info { return a.info }

func (a *kafkaAgent) Run(ctx context.Context, spec load.Spec, progress func(float64)) (*load.Outcome, error) {
	if spec.Echoed() {
		return nil, fmt.Errorf("the %s pattern needs an echo server: add --systems with any of zmtp, zmq4, libzmq, pyzmq and jeromq", spec.Pattern)
	}
	if spec.Pattern == load.Queue {
		if err := a.warmQueue(ctx, spec); err != nil {
			return nil, fmt.Errorf("warm up: %w", err)
		}
	}
	run := func(hooks load.Hooks) (*load.Outcome, error) {
		defer a.cfg.Throttle.Slow(spec.SyncCost)()
		if hooks.Progress = progress; spec.ZeroMQ() {
			return a.runGateway(ctx, spec, hooks)
		}
		if web.Serves(spec.Client) {
			return load.Run(ctx, web.API{Addrs: a.http, Cluster: a.cluster}, spec, hooks)
		}
		if spec.FloodQuota > 0 {
			return a.cluster.RunBesideFlood(ctx, spec, hooks)
		}
		if spec.Client != kafka.Java {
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

// moduleStarter starts an agent that is a module of its own under bench.
func moduleStarter(name string) starter {
	return func(ctx context.Context, cfg Config) (agent.Agent, error) {
		program, _, err := build(ctx, cfg, "bench/"+name, "logbench-"+name)
		if err != nil {
			return nil, err
		}
		return agent.Exec(ctx, []string{program}, cfg.Dir, cfg.Log, cfg.Throttle)
	}
}

func startRabbitMQ(ctx context.Context, cfg Config) (agent.Agent, error) {
	if err := need("rabbitmq-server", local.RabbitMQ); err != nil {
		return nil, err
	}
	return moduleStarter("rabbitmq")(ctx, cfg)
}
