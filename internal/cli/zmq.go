package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/gateway/zeromq"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

func zmqCommand() *cobra.Command {
	var cfg zeromq.Config
	var work []string
	var maxMessage string
	var files securityFiles
	var login credentialFlag
	cmd := commandGroup(&cobra.Command{
		Use:   "zmq",
		Short: "Run a gateway for ZeroMQ programs",
		Long: `Run a gateway through which ZeroMQ programs write to a cluster and read from it.
An endpoint EP is tcp://HOST:PORT or ipc://PATH; the gateway binds, and its peers connect.

An endpoint that other machines can reach needs --passwords, --curve-key or --insecure.`,
		Example: `  raftwood zmq --ingest tcp://127.0.0.1:5555 --publish tcp://127.0.0.1:5556
  raftwood zmq --work 'jobs=tcp://*:5557' --curve-key gateway.key_secret --curve-clients clients.keys`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}, zmqKeygenCommand())
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVarP(&cfg.Brokers, "brokers", "b", []string{defaultBroker}, "`HOST:PORT` of one or more brokers, separated by commas")
	login.addTo(flags)
	flags.StringVar(&cfg.Ingest, "ingest", "", "`EP` where PUSH peers write records")
	flags.StringVar(&cfg.Publish, "publish", "", "`EP` where SUB peers get live records")
	flags.StringArrayVar(&work, "work", nil, "`TOPIC=EP` where PULL peers share a topic's records; may be repeated")
	flags.StringVar(&cfg.RPC, "rpc", "", "`EP` where REQ and DEALER peers produce, fetch, commit and consume queues")
	flags.StringVar(&files.passwords, "passwords", "", "use PLAIN, with the lines USER=PASSWORD of `FILE`")
	flags.StringVar(&files.key, "curve-key", "", "use CURVE, with the gateway's secret key in `FILE`")
	flags.StringVar(&files.clients, "curve-clients", "", "`FILE` of the public keys that CURVE admits")
	flags.BoolVar(&cfg.Insecure, "insecure", false, "let other machines connect with no password or key")
	flags.StringVar(&maxMessage, "max-message", "1MiB", "maximum size of a peer's message, in `BYTES`")
	flags.IntVar(&cfg.MaxPeers, "max-peers", zmtp.DefaultMaxPeers, "accept up to `N` connections at each endpoint")
	flags.IntVar(&cfg.HighWaterMark, "hwm", zeromq.DefaultHighWaterMark, "queue up to `N` records for each subscriber, and drop the rest")
	logger := addLogFlags(cmd, "info")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := notEmpty(flags, "ingest", "publish", "rpc", "passwords", "curve-key", "curve-clients"); err != nil {
			return err
		}
		switch {
		case strings.TrimSpace(strings.Join(cfg.Brokers, "")) == "":
			return errors.New("--brokers is empty")
		case cfg.Ingest+cfg.Publish+cfg.RPC == "" && len(work) == 0:
			return usageError(cmd, errors.New("give one or more of --ingest, --publish, --work and --rpc"))
		case cfg.MaxPeers < 1 || cfg.HighWaterMark < 1:
			return errors.New("--max-peers and --hwm must be at least 1")
		}
		size, err := humanize.ParseBytes(maxMessage)
		if err != nil || size == 0 || size > math.MaxInt32 || strings.Contains(maxMessage, ",") {
			return fmt.Errorf("--max-message: %q is not a size such as 4MiB, up to 64MiB", maxMessage)
		}
		cfg.MaxMessageBytes = int(size)
		for _, entry := range work {
			topic, endpoint, ok := strings.Cut(entry, "=")
			if !ok {
				return fmt.Errorf("--work: %q is not TOPIC=EP", entry)
			}
			cfg.Work = append(cfg.Work, zeromq.Work{Topic: strings.TrimSpace(topic), Endpoint: endpoint})
		}
		if cfg.Security, err = files.load(); err != nil {
			return err
		}
		if err := login.load(); err != nil {
			return err
		}
		cfg.Credentials = login.credentials
		cfg.Logger = logger()
		return runGateway(cmd.Context(), cmd.OutOrStdout(), cfg)
	}
	return cmd
}

func runGateway(ctx context.Context, out io.Writer, cfg zeromq.Config) error {
	g, err := zeromq.Start(ctx, cfg)
	switch {
	case errors.Is(err, zeromq.ErrExposed):
		return fmt.Errorf("%w; give --curve-key or --passwords, or allow that with --insecure", err)
	case err != nil && ctx.Err() != nil:
		return nil
	case err != nil:
		return err
	}
	fmt.Fprint(out, describeGateway(g))
	<-ctx.Done()
	err = g.Close()
	s := g.Stats()
	fmt.Fprintf(out, "Stopped. Written %d, failed %d, malformed %d, published %d, dropped %d, dealt %d, lost %d, requests %d, bad peers %d.\n",
		s.Written, s.Failed, s.Malformed, s.Published, s.Dropped, s.Dealt, s.Lost, s.Requests, s.BadPeers)
	return err
}

func describeGateway(g *zeromq.Gateway) string {
	var text strings.Builder
	text.WriteString("The ZeroMQ gateway is serving:\n")
	t := newTable(&text)
	for _, e := range g.Endpoints() {
		t.row("  "+e.Name, e.Address, "for "+e.Peers)
	}
	t.w.Flush()
	return text.String()
}
