// Logbench measures the throughput and latency of Raftwood, or of any Kafka
// cluster, and checks every record that it sent.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/raftwood/raftwood/internal/base/flagcheck"
)

const (
	exitFailed      = 1
	exitInterrupted = 130
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process without waiting for the clean-up.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs the command and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	err := flagcheck.Repeats(cmd, args)
	if err == nil {
		err = cmd.ExecuteContext(ctx)
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		// The error may also name something that could not be cleaned up.
		_, _ = fmt.Fprintln(stderr, "logbench:", strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
		return exitInterrupted
	}
	_, _ = fmt.Fprintln(stderr, "logbench:", err)
	return exitFailed
}
