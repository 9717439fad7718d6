// Package cli is the raftwood command: its flags, its output and its signals.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/base/flagcheck"
	"github.com/raftwood/raftwood/internal/base/version"
)

var errInterrupted = errors.New("interrupted")

// Main runs the command that os.Args names, and returns the exit status.
func Main() int { return run(Command()) }

// Command returns the tree of commands, from which the reference manual's tables are generated.
func Command() *cobra.Command {
	return rootCommand([]string{defaultBroker, "127.0.0.1:9093", "127.0.0.1:9094"}, "127.0.0.1:8080")
}

func rootCommand(devAddrs []string, devHTTP string) *cobra.Command {
	root := &cobra.Command{
		Use:           "raftwood",
		Short:         "A partitioned commit log, replicated by Raft, that speaks Kafka's protocol",
		Example:       "  raftwood dev\n  echo hello | raftwood produce greetings\n  raftwood consume greetings",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(usageError)
	commandGroup(root, devCommand(devAddrs, devHTTP), withSettings(serveCommand()), topicCommand(), produceCommand(), consumeCommand(),
		groupCommand(), queueCommand(), txnCommand(), delayCommand(), scheduleCommand(), zmqCommand(), clusterCommand(), userCommand(),
		aclCommand(), quotaCommand(), certsCommand(), logCommand(), backupCommand(), restoreCommand())
	version.AddTo(root)
	return root
}

func run(root *cobra.Command) int {
	cmd, err := root, flagcheck.Repeats(root, os.Args[1:])
	if err == nil {
		cmd, err = root.ExecuteContextC(untilSignal())
	}
	if err != nil {
		reportFailure(cmd, err)
		return 1
	}
	return 0
}

// untilSignal returns a context that the first SIGINT or SIGTERM ends. A second
// one ends the process, with the status that a shell gives for that signal.
func untilSignal() context.Context {
	ctx, stop := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		os.Exit(128 + int((<-signals).(syscall.Signal)))
	}()
	return ctx
}

// commandGroup makes parent a command that only holds subcommands. By itself cobra would
// answer a mistyped subcommand with the help text and status 0. Unless a child says otherwise,
// it takes the operands that its Use line names, and none of them is a file.
func commandGroup(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	for _, child := range children {
		if child.Args == nil {
			child.Args = operands
		}
		if child.ValidArgsFunction == nil && !child.HasSubCommands() {
			child.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
	parent.AddCommand(children...)
	parent.SuggestionsMinimumDistance = 2
	parent.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("unknown command %q; did you mean %q?", args[0], similar[0])
		}
		return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
	}
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return parent
}

// operands checks the arguments against those that the command's Use line
// names, as in "describe TOPIC" or "delete TOPIC...".
func operands(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) < len(names) {
		return usageError(cmd, fmt.Errorf("missing %s", strings.TrimSuffix(names[len(args)], "...")))
	}
	if len(args) > len(names) && !strings.HasSuffix(cmd.Use, "...") {
		return usageError(cmd, fmt.Errorf("unexpected argument %q", args[len(names)]))
	}
	for i, arg := range args {
		if arg == "" {
			return fmt.Errorf("%s is empty", strings.TrimSuffix(names[min(i, len(names)-1)], "..."))
		}
	}
	return nil
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}
