package peers

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/local"
)

func startRaftwood(ctx context.Context, cfg Config) (agent.Agent, error) {
	program, version, err := build(ctx, cfg, "cmd/raftwood", "raftwood")
	if err != nil {
		return nil, err
	}
	addrs, err := local.FreeAddrs(3 * local.Nodes)
	if err != nil {
		return nil, err
	}
	clients, raft, http := addrs[:local.Nodes], addrs[local.Nodes:2*local.Nodes], addrs[2*local.Nodes:]
	var nodes []local.Node
	for i := range local.Nodes {
		id := fmt.Sprint(i + 1)
		nodes = append(nodes, local.Node{Throttle: cfg.Throttle, Ready: "is serving clients", Args: []string{
			program, "serve", "--id", id, "--data", filepath.Join(cfg.Dir, id), "--listen", clients[i], "--raft", raft[i], "--peers", numbered(raft, "="),
			"--http", http[i],
		}})
	}
	processes, err := local.Start(ctx, cfg.Dir, nodes)
	if err != nil {
		return nil, err
	}
	info := agent.Info{Version: "Raftwood " + version, Sync: "a majority syncs before the acknowledgement, unless the topic has write.caching=true"}
	return &kafkaAgent{cluster: kafka.Cluster{Brokers: clients, Processes: processes}, info: info, cfg: cfg, raftwood: program, http: http}, nil
}

// numbered lists addresses with ids from 1.
func numbered(addrs []string, separator string) string {
	var list []string
	for i, addr := range addrs {
		list = append(list, fmt.Sprint(i+1, separator, addr))
	}
	return strings.Join(list, ",")
}
