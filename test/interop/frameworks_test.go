//go:build interop && frameworks

package interop

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// TestConnect has a source connector count words on a distributed worker with
// exactly-once support, through the kills of TestStreams.
func TestConnect(t *testing.T) {
	t.Parallel()
	c := startCounting(t, "ConnectWorker")
	c.killEachInTurn()
	c.finish()
}

// TestFlink does the same to a job with Flink's exactly-once sink. It also kills the job
// and all brokers between a checkpoint and its commit. Flink does not write those records
// again, so they are lost unless its next run can commit the transaction that it left open.
func TestFlink(t *testing.T) {
	t.Parallel()
	c := startCounting(t, "flink/FlinkJob")
	c.killEachInTurn()

	c.runIntoTransaction()
	hold := filepath.Join(c.dir, "hold")
	must(t, os.WriteFile(hold, nil, 0o644))
	c.until("a checkpoint that is not committed", func() bool {
		c.send()
		_, err := os.Stat(filepath.Join(c.dir, "held"))
		return err == nil
	})
	c.killApplication()
	must(t, os.Remove(hold))
	for _, id := range c.cluster.IDs() {
		c.cluster.Kill(id)
	}
	for _, id := range c.cluster.IDs() {
		c.cluster.Launch(id)
	}
	c.cluster.AwaitAll()

	var open []kadm.DescribedTransaction
	c.until("the coordinators", func() bool {
		described, err := kadm.NewClient(c.client).DescribeTransactions(t.Context())
		open = slices.DeleteFunc(described.Sorted(), func(d kadm.DescribedTransaction) bool { return d.State != "Ongoing" })
		return err == nil
	})
	if len(open) == 0 || int64(open[0].TimeoutMillis) != time.Hour.Milliseconds() {
		t.Fatalf("the open transactions are %+v, want some with Flink's default timeout of an hour", open)
	}
	c.startApplication()
	c.finish()
}
