// Package local runs brokers as processes on this machine, and measures what they use.
package local

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/bench/internal/slowsync"
	"github.com/raftwood/raftwood/internal/base/settings"
)

const (
	readyTimeout = 3 * time.Minute
	stopGrace    = 10 * time.Second
	tailLines    = 15
)

// Command returns a command that Ctrl-C does not reach, so that its parent can
// stop things in order, and that does not outlive its parent.
func Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.SysProcAttr = detached()
	cmd.WaitDelay = stopGrace
	return cmd
}

// Output runs a command to its end in dir. Its error quotes the last of the output.
func Output(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := Command(ctx, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w%s", args[0], err, tail(out))
	}
	return string(out), nil
}

func tail(output []byte) string {
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return strings.TrimRight("\n"+strings.Join(lines[max(len(lines)-tailLines, 0):], "\n"), "\n")
}

// environ is this process's environment without the settings and credentials
// that are meant for other brokers and clients than a benchmark's.
func environ() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, settings.BrokerPrefix) })
}

// A Node is a server to run.
type Node struct {
	Args  []string
	Env   []string // beyond this process's
	Ready string   // is part of the line that it prints once it serves

	Throttle *slowsync.Throttle // of its syncs; may be nil
}

type process struct {
	cmd      *exec.Cmd
	throttle *slowsync.Throttle
	log      string
	line     string // that said Ready; set before ready is closed
	ready    chan struct{}
	exited   chan struct{}
}

func (n Node) start(logPath string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	p := &process{cmd: Command(context.Background(), n.Args...), throttle: n.Throttle, log: logPath, ready: make(chan struct{}), exited: make(chan struct{})}
	p.cmd.Env, p.cmd.Stderr = append(environ(), n.Env...), log
	stdout, err := p.cmd.StdoutPipe()
	if err == nil {
		err = n.Throttle.Start(p.cmd)
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	go func() {
		defer close(p.exited)
		defer log.Close()
		for lines := bufio.NewScanner(io.TeeReader(stdout, log)); lines.Scan(); {
			if strings.Contains(lines.Text(), n.Ready) {
				p.line = lines.Text()
				close(p.ready)
				break
			}
		}
		_, _ = io.Copy(log, stdout)
		_ = p.cmd.Wait() // the state is in cmd
		endedNodesCPU.Add(int64(p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()))
	}()
	return p, nil
}

func (p *process) awaitReady(ctx context.Context) error {
	select {
	case <-p.ready:
		return nil
	case <-p.exited:
		return p.failure("ended before it was ready")
	case <-time.After(readyTimeout):
		return p.failure("was not ready within " + readyTimeout.String())
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *process) failure(what string) error {
	output, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s %s%s", p.cmd.Args[0], what, tail(output))
}

func (p *process) stop(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // it may have ended
	select {
	case <-p.exited:
	case <-time.After(stopGrace):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}
