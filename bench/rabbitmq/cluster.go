package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

const (
	// Erlang's idle schedulers spin by default. RabbitMQ advises against that where nodes share cores.
	noBusyWait = "+sbwt none +sbwtdcpu none +sbwtdio none"

	settingsForm = `listeners.tcp.1 = %s
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = node1@localhost
log.default.level = warning
`
)

// A cluster is the agent.
type cluster struct {
	addrs     []string // for AMQP, by node
	version   string
	processes *local.Cluster
}

func start(ctx context.Context) (agent.Agent, error) {
	dir := os.Getenv(agent.DirVariable)
	if dir == "" {
		return nil, errors.New(agent.DirVariable + " is not set: logbench runs this program")
	}
	addrs, err := local.FreeAddrs(2*local.Nodes + 1)
	if err != nil {
		return nil, err
	}
	clients, peers, portMapper := addrs[:local.Nodes], addrs[local.Nodes:], addrs[2*local.Nodes]
	// Without a port mapper of its own, the first node would start one that outlives the benchmark.
	shared := []string{"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + port(portMapper)}
	processes, err := local.Start(ctx, dir, []local.Node{{Args: []string{"sh", "-c", "exec epmd -d 2>&1"}, Env: shared, Ready: "epmd running"}})
	if err != nil {
		return nil, err
	}
	c := &cluster{addrs: clients, processes: processes}
	// The nodes start in turn, since each joins the first.
	for i := range local.Nodes {
		err := c.startNode(ctx, dir, fmt.Sprint("node", i+1), clients[i], peers[i], shared)
		if err == nil {
			err = c.checkJoined(i)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("start node %d: %w", i+1, err), c.Close())
		}
	}
	return c, nil
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // the address is a listener's
	return port
}

// startNode starts a node that uses no file or port of an installed RabbitMQ, and listens on loopback alone.
func (c *cluster) startNode(ctx context.Context, dir, name, client, peer string, env []string) error {
	base := filepath.Join(dir, name)
	if err := os.WriteFile(base+".conf", fmt.Appendf(nil, settingsForm, client), 0o644); err != nil {
		return err
	}
	_, err := c.processes.Join(ctx, local.Node{Args: []string{local.RabbitMQ}, Ready: "completed with", Env: append(env,
		"HOME="+dir, // where the nodes share Erlang's cookie
		"ERL_AFLAGS=-kernel inet_dist_use_interface {127,0,0,1}",
		"ERL_CRASH_DUMP="+base+".dump",
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the node, so that the node is what gets measured
		"RABBITMQ_NODENAME="+name+"@localhost",
		"RABBITMQ_DIST_PORT="+port(peer),
		"RABBITMQ_CONFIG_FILE="+base+".conf",
		"RABBITMQ_CONFIG_FILES="+base+".conf.d",
		"RABBITMQ_CONF_ENV_FILE="+base+".env",
		"RABBITMQ_ADVANCED_CONFIG_FILE="+base+".config",
		"RABBITMQ_ENABLED_PLUGINS_FILE="+base+".plugins",
		"RABBITMQ_MNESIA_BASE="+base,
		"RABBITMQ_LOG_BASE="+base,
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+noBusyWait,
	)})
	return err
}

// checkJoined has a node look for an exchange that the first has declared. A node that had
// failed to join would take queues all the same, and keep one copy of them.
func (c *cluster) checkJoined(node int) error {
	l, err := c.connect(node, "")
	if err != nil {
		return err
	}
	c.version = fmt.Sprint("RabbitMQ ", l.conn.Properties["version"], " on ", l.conn.Properties["platform"])
	declare := l.ExchangeDeclarePassive
	if node == 0 {
		declare = l.ExchangeDeclare
	}
	return errors.Join(declare("joined", amqp.ExchangeDirect, true, false, false, false, nil), l.conn.Close())
}

func (c *cluster) Info() agent.Info {
	return agent.Info{
		Version: c.version,
		Sync:    "a majority syncs before the confirm",
		Settings: map[string]string{
			"queues":    "a quorum queue for each partition, whose clients connect to its leader",
			"publisher": "persistent messages with confirms, on a connection for each queue",
			"consumer":  fmt.Sprintf("prefetch %d, and one acknowledgement for up to %d deliveries", prefetch, ackEvery),
			"erlang":    noBusyWait,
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
