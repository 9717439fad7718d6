package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/broker"
)

func serveCommand() *cobra.Command {
	var cfg broker.Config
	var peers, copyRate string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run one broker",
		Long: `Run one broker. The brokers that found a cluster get the same --peers, and may
start in any order; the very first start waits for all of them. Later ones get
--join and --raft. With neither --peers nor --join the broker runs alone.

SIGTERM or Ctrl-C hands its leadership over and stops it. A second one stops it at once.`,
		Example: `  raftwood serve --id 1 --data /var/lib/raftwood --listen 10.0.0.1:9092 \
    --raft 10.0.0.1:7000 --peers 1=10.0.0.1:7000,2=10.0.0.2:7000,3=10.0.0.3:7000 \
    --tls-cert broker-1.crt --tls-key broker-1.key --tls-ca ca.crt --tls-mutual`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Int32Var(&cfg.ID, "id", 1, "this broker's `ID`; a data folder keeps the id that it was first used with")
	flags.StringVar(&cfg.Dir, "data", "", "`DIR` to keep data in; it is created if missing, and locked while in use (required)")
	flags.StringVar(&cfg.Listen, "listen", defaultBroker, "`HOST:PORT` to serve clients on")
	flags.StringVar(&cfg.Advertise, "advertise", "", "`HOST:PORT` that clients are told to use; needed if --listen is on all interfaces (default: --listen)")
	addListenerFlag(flags)
	flags.StringVar(&cfg.Raft, "raft", "", "`HOST:PORT` to serve other brokers on (default: its entry in --peers)")
	flags.StringVar(&peers, "peers", "", "Raft addresses of the founding brokers, including this one, as `ID=HOST:PORT,...`")
	addJoinFlags(flags, &cfg)
	flags.StringVar(&copyRate, "copy-rate", "", "maximum `BYTES` per second sent to replicas that catch up or move, such as 50MB (default: 128MiB)")
	store := addStoreFlags(flags, "for the old records of tiered topics; the same for all brokers (default: none)")
	tiering := addTieringFlags(flags)
	addHTTPFlags(flags, &cfg)
	addAuthFlags(flags, &cfg)
	addTLSFlags(flags, &cfg)
	logger := addLogFlags(cmd, "info")
	cobra.CheckErr(cmd.MarkFlagDirname("data"))

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if cfg.Dir == "" {
			return usageError(cmd, errors.New("missing --data DIR"))
		}
		if cfg.ID < 0 {
			return fmt.Errorf("--id is %d, but an id cannot be negative", cfg.ID)
		}
		if cfg.CopyRate, err = parseRate(copyRate); err != nil {
			return err
		}
		if err := checkJoinFlags(flags, cfg); err != nil {
			return err
		}
		// An empty list is refused, or an unset shell variable would found a cluster of one.
		if flags.Changed("peers") {
			if cfg.Peers, err = parsePeers(peers, cfg.ID); err != nil {
				return err
			}
		}
		if cfg.Listeners, err = listenersOf(flags, cfg.Insecure); err != nil {
			return err
		}
		if err := checkHTTPFlags(cfg.HTTP, cfg.HTTPNames, cfg.HTTPOrigins, cfg.HTTPAPI); err != nil {
			return err
		}
		if err := checkTLSFlags(flags, cfg); err != nil {
			return err
		}
		if err := finishAuthFlags(flags, &cfg); err != nil {
			return err
		}
		if cfg.Tiering, err = tiering(); err != nil {
			return err
		}
		if cfg.ObjectStore, err = store.config(); err != nil {
			return err
		}
		cfg.Logger = logger()
		return withExposedPortHint(serve(cmd, cfg))
	}
	return cmd
}

func serve(cmd *cobra.Command, cfg broker.Config) error {
	limitHeap()
	ctx := cmd.Context()
	node, err := broker.Start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	// Supervisors may wait for this, the only line on standard output.
	fmt.Fprintf(cmd.OutOrStdout(), "Broker %d is serving clients at %s\n", cfg.ID, node.Addr())
	select {
	case <-ctx.Done():
	case err = <-node.Failed():
	}
	if errors.Is(err, broker.ErrDecommissioned) {
		cfg.Logger.Info("stopping; the data folder can be deleted", "cause", err)
		err = nil
	}
	return errors.Join(err, node.Close())
}

func parsePeers(list string, self int32) (map[int32]string, error) {
	peers := map[int32]string{}
	owners := map[string]int32{}
	for entry := range strings.SplitSeq(list, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		idText, addr, _ := strings.Cut(entry, "=")
		addr = strings.TrimSpace(addr)
		id, err := brokerID(strings.TrimSpace(idText))
		if err != nil || !dialable(addr) {
			return nil, fmt.Errorf("--peers: %q is not ID=HOST:PORT", entry)
		}
		if peers[id] != "" {
			return nil, fmt.Errorf("--peers names broker %d twice", id)
		}
		if other, taken := owners[addr]; taken {
			return nil, fmt.Errorf("--peers gives brokers %d and %d the same address, %s", other, id, addr)
		}
		peers[id], owners[addr] = addr, id
	}
	if peers[self] == "" {
		return nil, fmt.Errorf("--peers does not list this broker, %d", self)
	}
	return peers, nil
}

func dialable(addr string) bool {
	host, port, splitErr := net.SplitHostPort(addr)
	n, portErr := strconv.ParseUint(port, 10, 16)
	return splitErr == nil && portErr == nil && host != "" && n != 0
}

// parseRate returns 0, the broker's default, for an empty text.
func parseRate(text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	rate, err := humanize.ParseBytes(strings.TrimSuffix(text, "/s"))
	// ParseBytes drops commas, and would take 1,5MB for 15MB.
	if err != nil || rate == 0 || rate > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("--copy-rate: %q is not a number of bytes above 0, such as 50MB or 1.5GiB", text)
	}
	return int64(rate), nil
}
