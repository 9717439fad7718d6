// Package agent defines an implementation under test, and both ends of the
// protocol by which one runs as another program. docs/reference/logbench.md specifies it.
package agent

import (
	"context"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// An Agent is a system that is up, with its client.
type Agent interface {
	Info() Info
	// Run puts one load on the system, and leaves it idle and empty.
	Run(ctx context.Context, spec load.Spec, progress func(done float64)) (*load.Outcome, error)
	Close() error
}

// A Skip is the error of an agent that cannot start on this machine, or cannot
// take one load. It gives the reason, and the benchmark goes on.
type Skip string

func (s Skip) Error() string { return string(s) }

// Info is what a reader of the results needs to know of a system.
type Info struct {
	Version  string            `json:"version"`
	Sync     string            `json:"sync"` // when data reaches the disk
	Settings map[string]string `json:"settings,omitempty"`
}

const (
	protocolVersion = 1

	// DirVariable names the environment variable that gives an external agent a
	// folder for its data, which the driver deletes.
	DirVariable = "LOGBENCH_DIR"

	maxLineBytes = 16 << 20
)

// A message is one line of the protocol.
type message struct {
	Type     string        `json:"type"` // ready, run, progress, result or error
	Protocol int           `json:"protocol,omitempty"`
	Info     Info          `json:"info,omitzero"`
	Spec     *load.Spec    `json:"spec,omitempty"`
	Done     float64       `json:"done,omitempty"`
	Outcome  *load.Outcome `json:"outcome,omitempty"`
	Error    string        `json:"error,omitempty"`
}
