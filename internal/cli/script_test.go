package cli

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"raftwood": func() { os.Exit(run(rootCommand(strings.Split(os.Getenv("DEV_ADDRS"), ","), "127.0.0.1:0"))) },
	})
}

// TestScripts runs testdata/*.txtar. The scripts share the cluster at $B, so
// each uses topics and groups of its own. $ADDR1 to $ADDR9 are free addresses,
// and dev listens on the first three.
func TestScripts(t *testing.T) {
	addrs := brokertest.Start(t).Addrs()
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			// One broker, so that a command sees what the one before it did.
			env.Setenv("B", addrs[0])
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			var free []string
			for i := range 9 {
				free = append(free, proctest.ReserveAddr(t))
				env.Setenv(fmt.Sprint("ADDR", i+1), free[i])
			}
			env.Setenv("DEV_ADDRS", strings.Join(free[:3], ","))
			env.Values[daemonsKey] = daemons{}
			env.Values[testKey] = env.T()
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": startDaemon, "await": awaitFile, "signal": signalDaemon, "finish": finishDaemon,
			"eventually": eventually, "write": writeFile, "damage": damage, "digest": digest, "trim": trim, "get": getHTTP,
		},
	})
}

type valueKey int

const (
	daemonsKey valueKey = iota
	testKey
)

// daemons are commands that keep running, by name. Unlike with testscript's own
// background commands, their output can be read meanwhile.
type daemons map[string]*exec.Cmd

func daemon(ts *testscript.TestScript, name string) *exec.Cmd {
	return ts.Value(daemonsKey).(daemons)[name]
}

func until(ts *testscript.TestScript, what string, done func() bool) {
	wait.For(scriptTB{ts.Value(testKey).(testing.TB), ts}, what, done)
}

// scriptTB makes a failure print the script's log.
type scriptTB struct {
	testing.TB
	ts *testscript.TestScript
}

func (s scriptTB) Fatalf(format string, args ...any) { s.ts.Fatalf(format, args...) }

// start NAME ARGS... runs raftwood with its output in NAME.out and NAME.err, and an input that stays open.
func startDaemon(ts *testscript.TestScript, _ bool, args []string) {
	cmd := exec.Command("raftwood", args[1:]...)
	cmd.Dir = ts.MkAbs(".")
	for _, variable := range []string{"HOME", "DEV_ADDRS", "GORACE", "GOCOVERDIR"} {
		cmd.Env = append(cmd.Env, variable+"="+ts.Getenv(variable))
	}
	create := func(suffix string) *os.File {
		f, err := os.Create(ts.MkAbs(args[0] + suffix))
		ts.Check(err)
		ts.Defer(func() { f.Close() })
		return f
	}
	cmd.Stdout, cmd.Stderr = create(".out"), create(".err")
	stdin, err := cmd.StdinPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	if input, err := os.ReadFile(ts.MkAbs(args[0] + ".in")); err == nil {
		_, err := stdin.Write(input)
		ts.Check(err)
	}
	ts.Value(daemonsKey).(daemons)[args[0]] = cmd
	ts.Defer(func() {
		if cmd.ProcessState == nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	})
}

// await PATTERN FILE waits until the file matches.
func awaitFile(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	until(ts, fmt.Sprintf("%q in %s", args[0], args[1]), func() bool { return pattern.MatchString(ts.ReadFile(args[1])) })
}

// signal INT|TERM|KILL NAME
func signalDaemon(ts *testscript.TestScript, _ bool, args []string) {
	signals := map[string]os.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}
	ts.Check(daemon(ts, args[1]).Process.Signal(signals[args[0]]))
}

// finish NAME STATUS waits for a daemon to exit with that status; -1 means by a signal.
func finishDaemon(ts *testscript.TestScript, _ bool, args []string) {
	cmd := daemon(ts, args[0])
	// SIGQUIT makes one that hangs print its goroutines.
	defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) }).Stop()
	_ = cmd.Wait()
	if status := strconv.Itoa(cmd.ProcessState.ExitCode()); status != args[1] {
		ts.Fatalf("%s exited with status %s:\n%s", args[0], status, ts.ReadFile(args[0]+".err"))
	}
}

// [!] eventually PATTERN ARGS... repeats a raftwood command until its output matches, or no longer does.
func eventually(ts *testscript.TestScript, neg bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	until(ts, fmt.Sprintf("%q to print %q", args[1:], args[0]), func() bool {
		return ts.Exec("raftwood", args[1:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) != neg
	})
}

// write FILE PART... makes a file of Go-escaped parts. A part COUNT*TEXT repeats the text.
func writeFile(ts *testscript.TestScript, _ bool, args []string) {
	var content []byte
	for _, part := range args[1:] {
		count := 1
		if before, after, ok := strings.Cut(part, "*"); ok {
			var err error
			count, err = strconv.Atoi(before)
			ts.Check(err)
			part = after
		}
		text, err := strconv.Unquote(`"` + part + `"`)
		ts.Check(err)
		content = append(content, strings.Repeat(text, count)...)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), content, 0o644))
}

func eachFile(ts *testscript.TestScript, dir string, fn func(path string, content []byte)) {
	ts.Check(filepath.WalkDir(ts.MkAbs(dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			fn(path, []byte(ts.ReadFile(path)))
		}
		return err
	}))
}

// damage DIR TEXT flips a bit of the text wherever a file holds it. It sets $LOG and $REPLICA to the folders above its segment.
func damage(ts *testscript.TestScript, _ bool, args []string) {
	eachFile(ts, args[0], func(path string, content []byte) {
		if i := bytes.Index(content, []byte(args[1])); i >= 0 {
			content[i] ^= 1
			ts.Check(os.WriteFile(path, content, 0o644))
			if filepath.Ext(path) == ".seg" { // and not the journal
				ts.Setenv("LOG", filepath.Dir(path))
				ts.Setenv("REPLICA", filepath.Dir(filepath.Dir(path)))
			}
		}
	})
}

// digest DIR FILE writes the names and hashes of a folder's files.
func digest(ts *testscript.TestScript, _ bool, args []string) {
	var list []byte
	eachFile(ts, args[0], func(path string, content []byte) {
		list = fmt.Appendf(list, "%s %x\n", path, sha256.Sum256(content))
	})
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), list, 0o644))
}

// trim TOPIC OFFSET deletes the records of partition 0 before the offset.
func trim(ts *testscript.TestScript, _ bool, args []string) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(ts.Getenv("B")))
	ts.Check(err)
	defer admin.Close()
	before, err := strconv.ParseInt(args[1], 10, 64)
	ts.Check(err)
	var offsets kadm.Offsets
	offsets.AddOffset(args[0], 0, before, -1)
	deleted, err := admin.DeleteRecords(ts.Value(testKey).(testing.TB).Context(), offsets)
	ts.Check(err)
	ts.Check(deleted.Error())
}
