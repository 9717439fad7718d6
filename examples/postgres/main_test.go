//go:build postgres

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// asProgram, in the environment, makes the test binary run main.
const asProgram = "RUN_POSTGRES_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	} else {
		m.Run()
	}
}

const prepared, decided = "prepared the record", "committed the row"

var steps = []string{
	"fenced earlier runs", "read the last token", "recovered",
	"inserted the row", "sent the record", prepared, "wrote the token", decided, "committed the record",
}

type shop struct {
	*testing.T
	db       *postgres
	cluster  *proctest.Cluster
	reader   *consumer.Consumer
	recorded []string // the customers in the topic
	orders   int
}

func TestAnOrderIsInBothOrNeither(t *testing.T) {
	s := &shop{T: t, db: startPostgres(t), cluster: proctest.Start(t, 3)}
	brokertest.CreateTopic(t, s.cluster.Addrs(), "orders", 1, nil)
	var err error
	s.reader, err = consumer.New(t.Context(), consumer.Config{Brokers: s.cluster.Addrs(), Topics: []string{"orders"}, NoGroup: true})
	must(t, err)
	defer func() { must(t, s.reader.Close()) }()

	for _, fault := range []struct {
		name   string
		strike func(*process)
		// inDoubt has the steps at which a run before the stricken one dies, in turn.
		inDoubt []string
	}{
		{"the program is killed", (*process).kill, []string{prepared, decided}},
		{"the database is killed", s.killDatabase, []string{decided}},
		{"the brokers are killed", s.killBrokers, []string{decided}},
		{"a second run starts", s.startRival, []string{prepared}},
	} {
		for _, at := range steps {
			for _, earlier := range fault.inDoubt {
				t.Logf("%s at %q, after a run that died at %q", fault.name, at, earlier)
				before := s.runTo(earlier)
				before.kill()
				stricken := s.runTo(at)
				fault.strike(stricken)
				stricken.finish()
				s.audit(before, stricken)
			}
		}
	}
}

func (s *shop) killDatabase(p *process) {
	s.db.kill()
	p.finish()
	s.db.start()
}

func (s *shop) killBrokers(p *process) {
	for _, id := range s.cluster.IDs() {
		s.cluster.Kill(id)
	}
	p.resume()
	for _, id := range s.cluster.IDs() {
		s.cluster.Launch(id)
	}
	s.cluster.AwaitAll()
}

// startRival lets p go on only once another run has gone as far as it can.
func (s *shop) startRival(p *process) {
	rival := s.runTo(steps[0])
	rival.resume()
	wait.For(s, "the second run to place its order or wait for the first", func() bool {
		return slices.Contains(s.rows(), rival.customer) || len(column[int](s.db, "SELECT pid FROM pg_locks WHERE NOT granted")) > 0
	})
	p.finish()
	rival.finish()
}

func (s *shop) rows() []string { return column[string](s.db, "SELECT customer FROM orders") }

// audit places one more order, reads the topic as far as that, and compares it with the table.
func (s *shop) audit(runs ...*process) {
	last := s.runTo(steps[len(steps)-1])
	if last.finish(); !slices.Equal(last.done, steps) || !last.cmd.ProcessState.Success() {
		s.Fatalf("an undisturbed run did %q", last.done)
	}
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	for !slices.Contains(s.recorded, last.customer) {
		records, err := s.reader.Poll(ctx)
		must(s.T, err)
		for _, r := range records {
			s.recorded = append(s.recorded, string(r.Key))
		}
	}
	rows := s.rows()
	if slices.Sort(rows); !slices.Equal(rows, slices.Sorted(slices.Values(s.recorded))) {
		s.Fatalf("the table has\n%v\nand the topic\n%v", rows, s.recorded)
	}
	for _, p := range runs {
		if stored := slices.Contains(rows, p.customer); stored != slices.Contains(p.done, decided) {
			s.Fatalf("the order of %s is stored: %v, after %q", p.customer, stored, p.done)
		}
	}
}

// process is one run of the program, with one order.
type process struct {
	customer string
	cmd      *exec.Cmd
	keyboard io.WriteCloser
	lines    *bufio.Scanner
	done     []string // its steps so far
}

// runTo returns a run that waits after a step.
func (s *shop) runTo(step string) *process {
	s.orders++
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	s.Cleanup(cancel)
	p := &process{customer: fmt.Sprint("c", s.orders)}
	p.cmd = exec.CommandContext(ctx, os.Args[0], "-step", "-brokers", strings.Join(s.cluster.Addrs(), ","), "-database", s.db.url(), p.customer+"=100")
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), asProgram+"=1"), s.Output()
	proctest.DieWithParent(p.cmd)
	out, err := p.cmd.StdoutPipe()
	must(s.T, err)
	p.lines = bufio.NewScanner(out)
	p.keyboard, err = p.cmd.StdinPipe()
	must(s.T, err)
	must(s.T, p.cmd.Start())
	for p.lines.Scan() {
		if p.done = append(p.done, p.lines.Text()); p.lines.Text() == step {
			return p
		}
		_, _ = fmt.Fprintln(p.keyboard) // if it has ended, so does the loop
	}
	p.finish()
	s.Fatalf("the program ended after %q, before %q", p.done, step)
	return nil
}

// resume lets the run go on without waiting again.
func (p *process) resume() { _ = p.keyboard.Close() }

// finish returns once the run has ended, well or not.
func (p *process) finish() {
	for p.resume(); p.lines.Scan(); {
		p.done = append(p.done, p.lines.Text())
	}
	_ = p.cmd.Wait()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	p.finish()
}
