package proctest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// waitTimeout only decides how soon a broken test fails.
const waitTimeout = time.Minute

// process is one run of a broker.
type process struct {
	cmd     *exec.Cmd
	serving chan struct{}
	exited  chan struct{}
	stopped bool // on purpose
}

func spawn(binary string, args []string, output io.Writer) (*process, error) {
	p := &process{cmd: exec.Command(binary, args...), serving: make(chan struct{}), exited: make(chan struct{})}
	// All that serve prints on standard output is the line that says it serves.
	p.cmd.Stdout = io.MultiWriter(output, onWrite(sync.OnceFunc(func() { close(p.serving) })))
	p.cmd.Stderr = output
	DieWithParent(p.cmd)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // the outcome is in cmd.ProcessState
	}()
	return p, nil
}

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) awaitServing() error {
	select {
	case <-p.serving:
		return nil
	case <-p.exited:
		return fmt.Errorf("ended before it served: %v", p.cmd.ProcessState)
	case <-time.After(waitTimeout):
		return errors.New("never began to serve")
	}
}

func (p *process) stop(signal os.Signal) (*os.ProcessState, error) {
	if p.ended() {
		return nil, fmt.Errorf("had already ended: %v", p.cmd.ProcessState)
	}
	p.stopped = true
	if err := p.cmd.Process.Signal(signal); err != nil {
		return nil, err
	}
	select {
	case <-p.exited:
		return p.cmd.ProcessState, nil
	case <-time.After(waitTimeout):
		return nil, fmt.Errorf("still running %v after signal %q", waitTimeout, signal)
	}
}

type onWrite func()

func (fn onWrite) Write(p []byte) (int, error) {
	fn()
	return len(p), nil
}

// transcript is a buffer that may be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// excerpt is the end of the transcript, short enough for a test log.
func (t *transcript) excerpt() string {
	const limit = 16 << 10
	text := t.String()
	return text[max(0, len(text)-limit):]
}
