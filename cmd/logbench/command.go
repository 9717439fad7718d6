package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/raftwood/raftwood/bench"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
)

var ackNames = map[string]producer.Acks{"all": producer.AckAll, "-1": producer.AckAll, "1": producer.Ack1, "0": producer.Ack0}

type options struct {
	brokers  []string
	data     string
	acks     string
	size     string
	settings []string
	scenario bench.Scenario
}

func newCommand() *cobra.Command {
	o := options{scenario: bench.DefaultScenario()}
	cmd := &cobra.Command{
		Use:   "logbench",
		Short: "Measure a Raftwood or Kafka cluster",
		Long: `Logbench produces to a new topic while it consumes from it, and checks that every
record comes back once, whole and in order. It prints throughput and latency, and
deletes the topic. Without --brokers it runs three brokers inside itself.

At full speed, latency is mostly time spent queueing. To measure it, set --rate:
latency then counts from each record's planned send time. Throughput counts the
records due after the warm-up, over the time until the last of them was through.`,
		Example: `  logbench
  logbench --rate 20000 --duration 10s
  logbench --brokers 127.0.0.1:9092 --size 100 --acks 1 --set write.caching=true`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("brokers") && len(o.brokers) == 0 {
				return errors.New("--brokers is empty")
			}
			if err := o.parse(); err != nil {
				return err
			}
			return o.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	s, flags := &o.scenario, cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&o.brokers, "brokers", nil, "`HOST:PORT`s of a running cluster (default: an embedded one)")
	flags.StringVar(&o.data, "data", "", "`DIR` under which the embedded cluster writes (default: the temporary folder)")
	flags.StringVar(&o.acks, "acks", "all", "`LEVEL` that a send waits for: 0, 1 or all")
	flags.StringVar(&o.size, "size", fmt.Sprint(s.Size), "`BYTES` per record, such as 100 or 64KiB")
	flags.IntVar(&s.Rate, "rate", s.Rate, "records a second (default: full speed)")
	flags.IntVar(&s.Partitions, "partitions", s.Partitions, "partitions of the topic")
	flags.IntVar(&s.Replicas, "replicas", s.Replicas, "replicas of each partition (default: 3, or as many as there are brokers)")
	flags.StringArrayVar(&o.settings, "set", nil, "topic setting `NAME=VALUE`; may be repeated")
	flags.DurationVar(&s.Duration, "duration", s.Duration, "how long to measure")
	flags.DurationVar(&s.Warmup, "warmup", s.Warmup, "how long to run before measuring")
	cmd.MarkFlagsMutuallyExclusive("brokers", "data")
	return cmd
}

// parse completes the scenario from the flags that are text.
func (o *options) parse() error {
	acks, ok := ackNames[strings.ToLower(o.acks)]
	if !ok {
		return fmt.Errorf("--acks must be 0, 1 or all, not %q", o.acks)
	}
	size, err := humanize.ParseBytes(o.size)
	if err != nil || size > math.MaxInt32 {
		return fmt.Errorf("--size must be a record's size, such as 100 or 64KiB, not %q", o.size)
	}
	o.scenario.Acks, o.scenario.Size, o.scenario.Settings = acks, int(size), map[string]string{}
	for _, setting := range o.settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return fmt.Errorf("--set takes NAME=VALUE, not %q", setting)
		}
		o.scenario.Settings[name] = value
	}
	return o.scenario.Validate()
}

func (o *options) run(ctx context.Context, stdout, stderr io.Writer) error {
	if len(o.brokers) > 0 {
		return o.measure(ctx, o.brokers, stdout, stderr)
	}
	dir, err := os.MkdirTemp(o.data, "logbench-")
	if err != nil {
		return fmt.Errorf("make a folder for the embedded cluster: %w", err)
	}
	cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: dir})
	if err != nil {
		return errors.Join(fmt.Errorf("start the embedded cluster: %w", err), os.RemoveAll(dir))
	}
	_, _ = fmt.Fprintf(stderr, "Three embedded brokers, with data in %s until the end.\n", dir)
	return errors.Join(o.measure(ctx, cluster.Addrs(), stdout, stderr), cluster.Close(), os.RemoveAll(dir))
}

func (o *options) measure(ctx context.Context, brokers []string, stdout, stderr io.Writer) error {
	progress, finish := progressBar(stderr)
	result, err := bench.Run(ctx, bench.Config{Brokers: brokers, Scenario: o.scenario, Progress: progress})
	finish()
	if result == nil {
		return err
	}
	return errors.Join(err, result.WriteTable(stdout))
}

// progressBar draws nothing unless w is a terminal.
func progressBar(w io.Writer) (progress func(done float64), finish func()) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return nil, func() {}
	}
	const steps = 1000
	bar := progressbar.NewOptions(steps, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription("measuring"),
		progressbar.OptionClearOnFinish())
	// The last step stays open while the rest of the records are read back.
	return func(done float64) { _ = bar.Set(min(int(done*steps), steps-1)) }, func() { _ = bar.Finish() }
}
