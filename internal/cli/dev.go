package cli

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/broker"
)

const devWelcome = `Three brokers are serving at %[1]s
Data is kept in %[2]s

Try, in another terminal:

  echo hello | %[3]s produce greetings
  %[3]s consume greetings
  %[3]s topic describe greetings
  %[3]s cluster status

Kafka clients can connect too. Ctrl-C stops the cluster.
`

func devCommand(addrs []string) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "dev",
		Short:             "Run three brokers on this machine, for development",
		Long:              "Run three brokers in one process, at " + strings.Join(addrs, ", ") + ".\nData is kept between runs; delete the folder to start afresh.",
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	dir := cmd.Flags().String("data", "", "`DIR` to keep data in (default: raftwood/dev in $XDG_DATA_HOME or ~/.local/share)")
	cobra.CheckErr(cmd.MarkFlagDirname("data"))

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *dir == "" {
			if *dir, err = defaultDevDir(); err != nil {
				return err
			}
		}
		ctx := cmd.Context()
		logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
		cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: *dir, Listen: addrs, Logger: logger})
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), devWelcome, strings.Join(cluster.Addrs(), ","), visible(*dir), invocation(os.Args[0]))
		<-ctx.Done()
		if err := cluster.Close(); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Stopped.")
		return nil
	}
	return cmd
}

func defaultDevDir() (string, error) {
	base := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no default data folder, so name one with --data: %w", err)
		}
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "raftwood", "dev"), nil
}

// invocation is what to type to run this program again. `go run` starts it from
// a folder of the build tool's, and there may be no raftwood on the PATH.
func invocation(program string) string {
	if strings.Contains(program, "/go-build") {
		return "go run ./cmd/raftwood"
	}
	return visible(program)
}
