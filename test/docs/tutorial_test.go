package docs

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/raftwood/raftwood/internal/cli"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// TestMain puts this test binary on the PATH as raftwood.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"raftwood": func() { os.Exit(cli.Main()) }})
}

var (
	consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```")
	loopbackAddr = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	// namesAddress matches the commands that cannot fall back on a default port.
	namesAddress = regexp.MustCompile(`-b \$B$|raftwood serve .*--listen |raftwood log `)
	// repeatable matches the commands that change nothing, and whose output a reader may have to wait for.
	repeatable = regexp.MustCompile(`^raftwood (cluster status|topic describe|group describe|consume \S+\.dead) `)
	// jobNotice is how some shells report a background process that was killed.
	jobNotice = regexp.MustCompile(`(?m)^.*\bKilled\b.*\n`)
)

// TestTutorial types the tutorial's commands into one shell, with free ports in place
// of those in the text, and compares their output with what the page shows.
func TestTutorial(t *testing.T) {
	page, err := fs.ReadFile(repository, "docs/using/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	free := map[string]string{}
	steps := parseSteps(loopbackAddr.ReplaceAllStringFunc(string(page), func(addr string) string {
		if free[addr] == "" {
			free[addr] = proctest.ReserveAddr(t)
		}
		return free[addr]
	}))
	if len(steps) < 20 {
		t.Fatalf("found only %d commands", len(steps))
	}

	sh := startShell(t)
	for _, s := range steps {
		if strings.Contains(s.command, "raftwood ") && !namesAddress.MatchString(s.command) {
			t.Fatalf("%q would use the default port; end it with -b $B", s.command)
		}
		var last string
		succeeds := func() bool {
			output, ok := sh.run(s.command)
			if output != last {
				t.Logf("$ %s\n%s", s.command, output)
			}
			last = output
			return ok && shows(s.output, output)
		}
		if repeatable.MatchString(s.command) {
			wait.For(t, fmt.Sprintf("%q to print:\n%s", s.command, s.output), succeeds)
		} else if !succeeds() {
			t.Fatalf("%q should succeed and print:\n%s", s.command, s.output)
		}
	}
}

func TestShownOutputIsComparedStrictly(t *testing.T) {
	for _, c := range []struct {
		shown, output string
		want          bool
	}{
		{"a   b\n", "a b\n", true},
		{"...\na ... c\n...\n", "x\ny\na 1 2 c\n", true},
		{"", "", true},
		{"", "an error\n", false},
		{"a\n", "a\na\n", false},
		{"a ... c\n", "a b\nb c\n", false},
		{"...\n0 4\n", "10 4\n", false},
	} {
		if got := shows(c.shown, c.output); got != c.want {
			t.Errorf("shows(%q, %q) = %v", c.shown, c.output, got)
		}
	}
}

type step struct{ command, output string }

func parseSteps(page string) (steps []step) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				steps[len(steps)-1].output += line
			}
		}
	}
	return steps
}

// shows reports whether output is what the page shows, ignoring the width of columns.
// On the page, "..." matches any text within a line, or on its own any number of lines.
func shows(shown, output string) bool {
	var pattern, got strings.Builder
	squeeze := func(line string) string { return strings.Join(strings.Fields(line), " ") + "\n" }
	for line := range strings.Lines(shown) {
		if line == "...\n" {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(squeeze(line)), `\.\.\.`, ".+"))
		}
	}
	for line := range strings.Lines(output) {
		got.WriteString(squeeze(line))
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(got.String())
}

// shell is a running sh, which keeps variables and background processes between commands.
type shell struct {
	t      *testing.T
	stdin  io.Writer
	stdout *os.File
	lines  *bufio.Scanner
}

func startShell(t *testing.T) *shell {
	// The shell gets a process group of its own, and kills it when its input ends. So no
	// broker outlives the test, even if the test's process is killed.
	cmd := exec.Command("sh")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Dir = t.TempDir()
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RAFTWOOD_") }), "GORACE=atexit_sleep_ms=0")
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		if t.Failed() {
			for name, text := range readAll(t, os.DirFS(cmd.Dir), ".log") {
				t.Logf("%s:\n%s", name, text)
			}
		}
	})
	sh := &shell{t, stdin, stdout.(*os.File), bufio.NewScanner(stdout)}
	sh.run("trap 'kill -KILL 0' EXIT")
	return sh
}

// run returns a command's standard output and error together, and whether it succeeded.
func (sh *shell) run(command string) (output string, ok bool) {
	const marker = "-- exit status "
	if _, err := fmt.Fprintf(sh.stdin, "{ %s\n} </dev/null 2>&1; echo \"%s$?\"\n", command, marker); err != nil {
		sh.t.Fatal(err)
	}
	if err := sh.stdout.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		sh.t.Fatal(err)
	}
	for sh.lines.Scan() {
		if status, done := strings.CutPrefix(sh.lines.Text(), marker); done {
			return jobNotice.ReplaceAllString(output, ""), status == "0"
		}
		output += sh.lines.Text() + "\n"
	}
	sh.t.Fatalf("%q did not finish (%v), after printing:\n%s", command, sh.lines.Err(), output)
	return "", false
}
