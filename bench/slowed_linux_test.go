//go:build amd64 || arm64

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestSyncCostReachesBrokersAndExternalAgents(t *testing.T) {
	t.Parallel()
	const costMS = 20
	results, err := runFile(t.Context(), t, Config{}, brief+fmt.Sprintf(`sync-cost: %dms
systems:
  raftwood: {client: kgo, keys: 100, partitions: 2}
  mine: {client: syncs, command: [%q, %q]}`, costMS, os.Args[0], filepath.Join(t.TempDir(), "closed")))
	if err != nil {
		t.Fatal(err)
	}
	series := results.r.Scenarios[0].Series
	brokers, external := series[0].Runs[0], series[1].Runs[0]
	if fastest, syncs := brokers.Send.Latency.Percentile(0), brokers.Usage.BrokerSyncs; fastest < costMS || len(syncs) != 3 || slices.Max(syncs) == 0 {
		t.Errorf("a record was acknowledged in %v ms, with syncs %v", fastest, syncs)
	}
	if took := external.Send.Seconds * 1e3; took < costMS {
		t.Errorf("the agent's sync took %v ms", took)
	}
}

func TestSyncCostIsRefusedForARunningCluster(t *testing.T) {
	t.Parallel()
	// The address is never dialled.
	_, err := runFile(t.Context(), t, Config{Brokers: []string{"127.0.0.1:0"}}, "sync-cost: 1ms")
	if !strings.Contains(fmt.Sprint(err), "sync-cost needs brokers that logbench starts") {
		t.Errorf("got %v", err)
	}
}
