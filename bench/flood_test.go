package bench

import (
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// A slow machine can only lower the flood's rate, so the test bounds it from above.
func TestFloodIsHeldToItsQuota(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	results, err := runFile(t.Context(), t, Config{Brokers: addrs}, `flood-quota: 100kB
batch: 2KiB
rate: 50
partitions: 1
warmup: 0s
duration: 1s
repeats: 1
goals: [flood-percent cluster <= 300, flood-percent cluster >= 301]`)
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	if err := results.Write(&table, Table); err != nil || !regexp.MustCompile(`<= 300 +met\n.*>= 301 +missed`).MatchString(table.String()) {
		t.Errorf("%v\n%s", err, &table)
	}
	left, err := kmsg.NewPtrDescribeClientQuotasRequest().RequestWith(t.Context(), brokertest.Client(t, addrs))
	if err != nil || len(left.Entries) > 0 {
		t.Errorf("quotas are left behind: %+v, %v", left, err)
	}
}
