package cli

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func startLoneBroker(t *testing.T) *broker.Node {
	node, err := broker.Start(t.Context(), broker.Config{ID: 1, Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { node.Close() })
	return node
}

// stuckConsumer starts a consumer with more to print than its pipe holds, and
// returns once it has begun. It cannot go on until the pipe is read or closed.
func stuckConsumer(t *testing.T, addr string, flags ...string) (*exec.Cmd, *os.File) {
	pipe, out, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	cmd := exec.CommandContext(t.Context(), "raftwood", append([]string{"consume", "big", "-b", addr}, flags...)...)
	cmd.Stdout, cmd.Stderr = out, t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { pipe.Close(); _ = cmd.Wait() })
	if _, err := pipe.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return cmd, pipe
}

func TestStuckOutput(t *testing.T) {
	t.Parallel()
	node := startLoneBroker(t)
	raftwood := func(t *testing.T, input string, args ...string) string {
		cmd := exec.Command("raftwood", append(args, "-b", node.Addr())...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return strings.Join(strings.Fields(string(out)), " ")
	}
	raftwood(t, strings.Repeat("x", 500_000), "produce", "big")

	t.Run("a second signal ends it at once", func(t *testing.T) {
		cmd, _ := stuckConsumer(t, node.Addr())
		// Signals that arrive together count as one, so keep sending.
		go wait.For(t, "the exit", func() bool { return cmd.Process.Signal(syscall.SIGTERM) != nil })
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(syscall.SIGTERM) {
			t.Errorf("ended with %v", cmd.ProcessState)
		}
	})

	t.Run("a closed pipe leaves the group and commits nothing unprinted", func(t *testing.T) {
		cmd, pipe := stuckConsumer(t, node.Addr(), "--group", "head")
		pipe.Close()
		if err := cmd.Wait(); err != nil {
			t.Error(err)
		}
		if got, want := raftwood(t, "", "group", "list"), "GROUP STATE MEMBERS LAG head Empty 0 1"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
