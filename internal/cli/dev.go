package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/gateway/zeromq"
	"github.com/raftwood/raftwood/internal/server/node"
)

const devWelcome = `Three brokers are serving at %[1]s
Data is kept in %[2]s
%[4]s
Try, in another terminal:

  echo hello | %[3]s produce greetings
  %[3]s consume greetings
  %[3]s topic describe greetings
  %[3]s cluster status

Kafka clients can connect too. Ctrl-C stops the cluster.
`

func devCommand(addrs []string, defaultHTTP string) *cobra.Command {
	cfg := broker.ClusterConfig{Listen: addrs}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run three brokers on this machine, for development",
		Long:  "Run three brokers in one process, at " + strings.Join(addrs, ", ") + ".\nData is kept between runs; delete the folder to start afresh.",
	}
	dir := cmd.Flags().String("data", "", "`DIR` to keep data in (default: raftwood/dev in $XDG_DATA_HOME or ~/.local/share)")
	cobra.CheckErr(cmd.MarkFlagDirname("data"))
	cmd.Flags().StringVar(&cfg.HTTP, "http", defaultHTTP, "`HOST:PORT` to serve the console, the API and metrics on, or off")
	addHTTPAccessFlags(cmd.Flags(), &cfg.HTTPNames, &cfg.HTTPOrigins, &cfg.HTTPAPI)
	store := addStoreFlags(cmd.Flags(), "for the old records of tiered topics (default: objects in --data)")
	tiering := addTieringFlags(cmd.Flags())
	zmq := cmd.Flags().Bool("zmq", false, "also run the ZeroMQ gateway: ingest, publish, rpc, and work for the topic \""+devWorkTopic+"\"")
	zmqPort := cmd.Flags().Uint16("zmq-port", 5555, "first of the gateway's four `PORT`s, or 0 for free ones")
	logger := addLogFlags(cmd, "error")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if cmd.Flags().Changed("zmq-port") && !*zmq {
			return usageError(cmd, errors.New("--zmq-port needs --zmq"))
		}
		if strings.EqualFold(cfg.HTTP, "off") {
			cfg.HTTP = ""
		}
		if err := checkHTTPFlags(cfg.HTTP, cfg.HTTPNames, cfg.HTTPOrigins, cfg.HTTPAPI); err != nil {
			return err
		}
		if *dir == "" {
			if *dir, err = defaultDevDir(); err != nil {
				return err
			}
		}
		if cfg.Tiering, err = tiering(); err != nil {
			return err
		}
		if cfg.ObjectStore, err = store.config(); err != nil {
			return err
		}
		cfg.ObjectStore.Location = cmp.Or(cfg.ObjectStore.Location, filepath.Join(*dir, "objects"))
		ctx := cmd.Context()
		cfg.Dir, cfg.Logger = *dir, logger()
		cluster, err := broker.StartCluster(ctx, cfg)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return withDevHint(err)
		}
		stop := cluster.Close
		if *zmq {
			zmqConfig := devGateway(cluster.Addrs(), int(*zmqPort))
			if zmqConfig.Logger = cfg.Logger; !cmd.Flags().Changed("log-level") {
				zmqConfig.Logger = newLogger(cmd, slog.LevelInfo) // its log is the only place for what it refuses or drops
			}
			g, err := zeromq.Start(ctx, zmqConfig)
			if err != nil {
				if ctx.Err() != nil {
					err = nil
				}
				return errors.Join(err, cluster.Close())
			}
			stop = func() error { return errors.Join(g.Close(), cluster.Close()) }
			fmt.Fprintln(cmd.OutOrStdout(), describeGateway(g))
		}
		fmt.Fprintf(cmd.OutOrStdout(), devWelcome, strings.Join(cluster.Addrs(), ","), printable(*dir), invocation(os.Args[0]), describeHTTP(cluster.HTTPAddr()))
		<-ctx.Done()
		if err := stop(); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Stopped.")
		return nil
	}
	return cmd
}

func describeHTTP(addr string) string {
	if addr == "" {
		return ""
	}
	return fmt.Sprintf("The console is at http://%s, and metrics at /metrics\n", addr)
}

// withDevHint adds to a start-up error the flags of dev that avoid it.
func withDevHint(err error) error {
	if exposed, ok := errors.AsType[*node.ExposedError](err); ok {
		return errors.New(exposed.Fact() + "; dev serves this machine only")
	}
	if _, ok := errors.AsType[node.HTTPPortError](err); ok {
		return fmt.Errorf("%w; choose another with --http HOST:PORT, or none with --http off", err)
	}
	return err
}

const devWorkTopic = "jobs"

func devGateway(brokers []string, firstPort int) zeromq.Config {
	endpoint := func(n int) string {
		if firstPort == 0 {
			n = 0
		}
		return fmt.Sprintf("tcp://127.0.0.1:%d", firstPort+n)
	}
	return zeromq.Config{
		Brokers: brokers, Credentials: new(credentials.Credentials), // those of the environment are for another cluster
		Ingest: endpoint(0), Publish: endpoint(1), RPC: endpoint(3),
		Work: []zeromq.Work{{Topic: devWorkTopic, Endpoint: endpoint(2)}},
	}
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
	return printable(program)
}
