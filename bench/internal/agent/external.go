package agent

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
	"github.com/raftwood/raftwood/bench/internal/slowsync"
)

const (
	// silenceTimeout is how long an agent may say nothing, beyond the length of its run.
	silenceTimeout = 5 * time.Minute
	exitGrace      = 30 * time.Second
)

// external is the driver's end of the protocol.
type external struct {
	cmd      *exec.Cmd
	throttle *slowsync.Throttle
	stdin    io.WriteCloser
	lines    chan []byte
	readErr  error // set before lines is closed
	info     Info
}

// Exec starts a program as an agent, and waits until it is ready. The throttle,
// which may be nil, applies the sync cost of each run to the program and its descendants.
func Exec(ctx context.Context, command []string, dir string, stderr io.Writer, throttle *slowsync.Throttle) (Agent, error) {
	e := &external{cmd: local.Command(context.Background(), command...), throttle: throttle, lines: make(chan []byte)}
	e.cmd.Env, e.cmd.Stderr = append(os.Environ(), DirVariable+"="+dir), stderr
	var err error
	if e.stdin, err = e.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := e.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := throttle.Start(e.cmd); err != nil {
		return nil, err
	}
	go func() {
		defer close(e.lines)
		lines := bufio.NewScanner(stdout)
		lines.Buffer(nil, maxLineBytes)
		for lines.Scan() {
			e.lines <- slices.Clone(lines.Bytes())
		}
		e.readErr = lines.Err()
	}()
	ready, err := e.expect(ctx, "ready", silenceTimeout, nil)
	if err == nil && ready.Protocol != protocolVersion {
		err = fmt.Errorf("the agent speaks protocol %d, not %d", ready.Protocol, protocolVersion)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.info = ready.Info
	return e, nil
}

func (e *external) expect(ctx context.Context, want string, silence time.Duration, progress func(float64)) (message, error) {
	for {
		var m message
		select {
		case <-ctx.Done():
			return m, ctx.Err()
		case <-time.After(silence):
			return m, fmt.Errorf("the agent said nothing for %v", silence)
		case line, open := <-e.lines:
			if !open {
				return m, fmt.Errorf("the agent's output ended before %q: %w", want, cmp.Or(e.readErr, io.EOF))
			}
			if err := json.Unmarshal(line, &m); err != nil {
				return m, fmt.Errorf("the agent wrote %.80q, which is no message: %w", line, err)
			}
		}
		switch {
		case m.Type == want:
			return m, nil
		case m.Type == "error":
			return m, errors.New(m.Error)
		case m.Type != "progress":
			return m, fmt.Errorf("the agent sent %.80q in place of %q", m.Type, want)
		case progress != nil:
			progress(m.Done)
		}
	}
}

func (e *external) Info() Info { return e.info }

func (e *external) Run(ctx context.Context, spec load.Spec, progress func(float64)) (*load.Outcome, error) {
	defer e.throttle.Slow(spec.SyncCost)()
	if err := json.NewEncoder(e.stdin).Encode(message{Type: "run", Spec: &spec}); err != nil {
		return nil, fmt.Errorf("write to the agent: %w", err)
	}
	result, err := e.expect(ctx, "result", spec.Warmup+spec.Duration+silenceTimeout, progress)
	if err != nil {
		return nil, err
	}
	if result.Outcome == nil {
		return nil, errors.New("the agent's result has no outcome")
	}
	if result.Outcome.Spec.Pattern == "" {
		result.Outcome.Spec = spec
	}
	return result.Outcome, nil
}

// Close ends the agent's input, and kills its process group if that does not stop it.
func (e *external) Close() error {
	_ = e.stdin.Close()
	kill := time.AfterFunc(exitGrace, func() { _ = syscall.Kill(-e.cmd.Process.Pid, syscall.SIGKILL) })
	defer kill.Stop()
	go func() {
		for range e.lines { // nobody waits for them any more
		}
	}()
	if err := e.cmd.Wait(); err != nil {
		return fmt.Errorf("the agent %s: %w", e.cmd.Args[0], err)
	}
	return nil
}
