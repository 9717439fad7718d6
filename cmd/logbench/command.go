package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/bench"
	"github.com/raftwood/raftwood/internal/base/version"
)

// arena is the scenarios that hold Raftwood's goals. Kafka's come together, so that it starts once.
var arena = []string{"disk-limit", "slow-disk", "sustained", "nats", "cached", "synced", "footprint", "consume", "latency"}

func newCommand() *cobra.Command {
	root := measuring(&cobra.Command{
		Use:   "logbench",
		Short: "Measure Raftwood, alone or beside Kafka and NATS",
		Long: `Logbench produces to a new topic while it consumes from it, and checks that every
record comes back once, whole and in order. It prints throughput and latency, and
deletes the topic. Without --brokers or --systems it runs three brokers inside itself.

At full speed, latency is mostly time spent queueing. To measure it, set --rate:
latency then counts from each record's planned send time. Throughput counts the
records due after the warm-up, over the time until the last of them was through.
A list of values, such as --size 100,1KiB, runs each.`,
		Example: `  logbench
  logbench --rate 20000 --duration 10s
  logbench --brokers 127.0.0.1:9092 --size 100 --acks 1 --set write.caching=true
  logbench --systems raftwood,kafka --pattern produce --size 100,1KiB --repeats 3`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
	}, "", func([]string) (string, []*bench.Scenario, error) {
		s := bench.NewScenario("logbench")
		return "logbench", []*bench.Scenario{s}, s.Set("repeats", "1")
	})
	root.AddCommand(measuring(&cobra.Command{
		Use:   "run SCENARIO...",
		Short: "Run scenario files, or built-in scenarios",
		Long: "Run scenario files, or built-in scenarios, and save the results. Flags override them.\n\nBuilt in: " +
			strings.Join(bench.BuiltIn(), ", ") + ".",
		Example:   "  logbench run synced\n  logbench run mine.yaml --systems raftwood --duration 10s",
		Args:      cobra.MinimumNArgs(1),
		ValidArgs: bench.BuiltIn(),
	}, "results", func(names []string) (string, []*bench.Scenario, error) {
		scenarios, err := loadAll(names)
		return resultsName(names), scenarios, err
	}), measuring(&cobra.Command{
		Use:   "arena",
		Short: "Measure Raftwood beside Kafka, NATS and the disk, against its goals",
		Long:  "Run the scenarios " + strings.Join(arena, ", ") + ".\nIt needs Go, Maven and Java 17, and a clone of Raftwood as the working folder.",
		Args:  cobra.NoArgs,
	}, "results", func([]string) (string, []*bench.Scenario, error) {
		scenarios, err := loadAll(arena)
		return "arena", scenarios, err
	}), reportCommand(), compareCommand())
	version.AddTo(root)
	return root
}

func loadAll(names []string) (scenarios []*bench.Scenario, err error) {
	for _, name := range names {
		s, err := bench.LoadScenario(name)
		if err != nil {
			return nil, err
		}
		scenarios = append(scenarios, s)
	}
	return scenarios, nil
}
