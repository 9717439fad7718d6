package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

const (
	readyLine = "JetStream has a leader"

	settingsForm = `server_name: node-%d
listen: %q
max_payload: 8MB
jetstream { store_dir: %q }
cluster { name: logbench, listen: %q, routes: ["nats://%s"] }
`
)

func serve(ctx context.Context, settings string) error {
	options, err := server.ProcessConfigFile(settings)
	if err != nil {
		return err
	}
	options.NoSigs = true
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	defer s.Shutdown()
	// The server has no event for this.
	for ctx.Err() == nil && !s.JetStreamIsCurrent() {
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Println(readyLine)
	<-ctx.Done()
	return nil
}

// A cluster is the agent.
type cluster struct {
	urls      string
	processes *local.Cluster
}

func start(ctx context.Context) (agent.Agent, error) {
	dir := os.Getenv(agent.DirVariable)
	if dir == "" {
		return nil, errors.New(agent.DirVariable + " is not set: logbench runs this program")
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	addrs, err := local.FreeAddrs(2 * local.Nodes)
	if err != nil {
		return nil, err
	}
	clients, routes := addrs[:local.Nodes], addrs[local.Nodes:]
	var nodes []local.Node
	for i := range local.Nodes {
		data := filepath.Join(dir, fmt.Sprint(i+1))
		settings := fmt.Appendf(nil, settingsForm, i+1, clients[i], data, routes[i], strings.Join(routes, `", "nats://`))
		if err := os.WriteFile(data+".conf", settings, 0o644); err != nil {
			return nil, err
		}
		nodes = append(nodes, local.Node{Args: []string{self, serverArgument, data + ".conf"}, Ready: readyLine})
	}
	processes, err := local.Start(ctx, dir, nodes)
	if err != nil {
		return nil, err
	}
	return &cluster{strings.Join(clients, ","), processes}, nil
}

func (c *cluster) Info() agent.Info {
	return agent.Info{
		Version: "NATS " + server.VERSION + ", nats.go " + nats.Version,
		Sync:    "every 2 minutes, which is JetStream's default",
		Settings: map[string]string{
			"streams": "one for each partition, in files, published to at its leader", "max_payload": "8MB",
			"fast":  fmt.Sprintf("fast batch publishing, failing on a gap, with flow %d and %d outstanding acks", fastFlow, fastOutstanding),
			"async": fmt.Sprintf("PublishAsync, with up to %d pending for each stream", asyncPending),
		},
	}
}

func (c *cluster) Run(ctx context.Context, spec load.Spec, progress func(float64)) (*load.Outcome, error) {
	return c.processes.Measure(ctx, func(hooks load.Hooks) (*load.Outcome, error) {
		hooks.Progress = progress
		return load.Run(ctx, c, spec, hooks)
	})
}

func (c *cluster) Close() error {
	c.processes.Stop()
	return nil
}
