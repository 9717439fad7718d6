// Package examples builds the example programs, and runs them together on a real cluster.
package examples

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"

	// The programs use these, so a change to them must invalidate a cached result of this test.
	_ "github.com/raftwood/raftwood/producer"
	_ "github.com/raftwood/raftwood/worker"
)

func TestShop(t *testing.T) {
	shop := shop{t, build(t), brokertest.Start(t).Addrs()}

	checkout := shop.start("checkout", "A17,alice,1250", "A18,bob,400", "A19,nobody,1")
	checkout.awaitExit()
	if got := checkout.lines(); len(got) != 3 || got[0] != "stored A17,alice,1250 in partition 0 at offset 0" {
		t.Fatalf("checkout printed %q", got)
	}

	billing, receipts, mailer := shop.start("billing"), shop.start("receipts", "-delay", "100ms"), shop.start("mailer")
	nightly, staffMailer := shop.start("nightly", "-every", "1s"), shop.start("mailer", "-audience", "staff")
	billing.stopAfter("billed alice 1250 cents", "billed bob 400 cents", "billed nobody 1 cents")
	shop.awaitDeadLetters(2, "nobody")
	wait.For(t, "a report", func() bool { return len(staffMailer.lines()) > 0 })
	nightly.stopAfter()
	staffMailer.stop()
	for _, line := range staffMailer.lines() {
		if !strings.HasPrefix(line, "to owner, attempt 1: The report of ") {
			t.Fatalf("the staff's mailer printed %q", line)
		}
	}
	mailer.stopAfter(
		"to alice, attempt 1: You paid 1250 cents.", "to alice, attempt 1: How was your order?",
		"to bob, attempt 2: You paid 400 cents.", "to bob, attempt 2: How was your order?",
	)
	receipts.stopAfter()

	// Each program continues where it stopped, and so sees only the new order.
	shop.start("checkout", "A20,alice,75").awaitExit()
	shop.start("billing").stopAfter("billed alice 75 cents")
	receipts = shop.start("receipts", "-delay", "1h")
	shop.start("mailer").stopAfter("to alice, attempt 1: You paid 75 cents.")
	receipts.stopAfter()

	if got := shop.run("reviewed", "A20"); got != "cancelled the reminder for A20" {
		t.Fatalf("reviewed printed %q", got)
	}
	if got := shop.run("reviewed", "A17", "A20"); got != "no reminder is pending for A17\nno reminder is pending for A20" {
		t.Fatalf("reviewed printed %q", got)
	}
}

// build compiles the programs, and returns their folder.
func build(t *testing.T) string {
	sources, err := filepath.Glob("*/*.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, source := range sources { // go test runs a test again if a file that it has read changes
		if _, err := os.ReadFile(source); err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return dir
}

type shop struct {
	t       *testing.T
	bin     string
	brokers []string
}

func (s shop) start(name string, args ...string) *program {
	stdout, err := os.CreateTemp(s.bin, name+"-*.out")
	if err != nil {
		s.t.Fatal(err)
	}
	defer stdout.Close()
	p := &program{t: s.t, name: name, stdout: stdout.Name(), exited: make(chan struct{})}
	p.cmd = exec.CommandContext(s.t.Context(), filepath.Join(s.bin, name), append([]string{"-brokers", strings.Join(s.brokers, ",")}, args...)...)
	p.cmd.Stdout, p.cmd.Stderr = stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.exited)
	}()
	s.t.Cleanup(func() {
		<-p.exited
		s.t.Logf("%s printed %q, and logged %q", name, p.lines(), &p.stderr)
	})
	return p
}

// run returns the output of a program that ends by itself.
func (s shop) run(name string, args ...string) string {
	p := s.start(name, args...)
	p.awaitExit()
	return strings.Join(p.lines(), "\n")
}

func (s shop) awaitDeadLetters(count int, key string) {
	cfg := consumer.Config{Brokers: s.brokers, Topics: []string{"customer-mailer.dead"}, NoGroup: true}
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	c, err := consumer.New(ctx, cfg)
	if err != nil {
		s.t.Fatal(err)
	}
	defer c.Close()
	for letter, err := range c.Records(ctx) {
		if err != nil || string(letter.Key) != key {
			s.t.Fatalf("got a dead letter for %q, want %q: %v", letter.Key, key, err)
		}
		if count--; count == 0 {
			return
		}
	}
	s.t.Fatalf("%d dead letters are missing", count)
}

type program struct {
	t            *testing.T
	name, stdout string
	cmd          *exec.Cmd
	exited       chan struct{}

	// These may be read once exited is closed.
	stderr bytes.Buffer
	err    error
}

// lines returns the output so far, sorted, since partitions are read in no fixed order.
func (p *program) lines() []string {
	text, err := os.ReadFile(p.stdout)
	if err != nil {
		p.t.Fatal(err)
	}
	return slices.Sorted(strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' }))
}

func (p *program) awaitExit() {
	select {
	case <-p.exited:
	case <-time.After(time.Minute):
		p.t.Fatalf("%s is still running", p.name)
	}
	if p.err != nil {
		p.t.Fatalf("%s: %v", p.name, p.err)
	}
}

// stop ends the program as Ctrl-C does.
func (p *program) stop() {
	if err := p.cmd.Process.Signal(os.Interrupt); err != nil {
		p.t.Fatalf("%s: %v", p.name, err)
	}
	p.awaitExit()
}

// stopAfter waits for the program to print these lines and no others, and stops it.
func (p *program) stopAfter(want ...string) {
	wait.For(p.t, "the output of "+p.name, func() bool { return len(p.lines()) >= len(want) })
	p.stop()
	if slices.Sort(want); !slices.Equal(p.lines(), want) {
		p.t.Fatalf("%s should print %q", p.name, want)
	}
}
