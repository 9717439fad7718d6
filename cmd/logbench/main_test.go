package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func logbench(ctx context.Context, args string, more ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = execute(ctx, append(strings.Fields(args), more...), &out, &errs)
	return status, out.String(), errs.String()
}

func TestEmbeddedRunLeavesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	status, stdout, stderr := logbench(t.Context(), "--rate 1000 --warmup 100ms --duration 200ms --data", dir)
	table := regexp.MustCompile(`(?s)1,024 B .* acks=all, partitions=6, replicas=3\n.*msg/s +MB/s .*p50 ms +p95 ms +p99 ms.*produce.*consume.*All 300 records`)
	if status != 0 || !table.MatchString(stdout) || strings.Contains(stderr, "\r") {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind %v (%v)", left, err)
	}
}

func TestAgainstRunningBrokers(t *testing.T) {
	t.Parallel()
	addrs := brokertest.Start(t).Addrs()
	brokers := "--partitions 2 --warmup 0 --brokers " + strings.Join(addrs, ",")
	admin := kadm.NewClient(brokertest.Client(t, addrs))
	topics := func() int {
		listed, err := admin.ListTopics(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return len(listed)
	}

	for args, want := range map[string]struct {
		status int
		text   string
	}{
		"--duration 20ms --size 16 --acks 0":                     {0, "came back once"},
		"--duration 20ms --size 2MiB --rate 50 --acks 1":         {0, "came back once"},
		"--duration 20ms --rate 100 --set max.message.bytes=600": {exitFailed, "2 failed (the first: MESSAGE_TOO_LARGE"},
		"--count 5000 --producers 2 --consumers 2 --batch 4KiB":  {0, "All 5,000 records"},
		"--count 500 --pattern consume --duration 1ms":           {0, "All 500 records"},
		"--count 500 --pattern fan-out --compression zstd":       {0, "All 500 records"},
		"--count 500 --keys 100 --size 300":                      {0, "All 500 records"},
		"--count 500 --keys 100 --client kgo":                    {0, "All 500 records"},
		"--count 500 --keys 100 --client sdk":                    {0, "All 500 records"},
		"--pattern failover":                                     {exitFailed, "brokers that the agent started"},
		"--replicas 4":                                           {exitFailed, "create a topic"},
	} {
		if status, stdout, stderr := logbench(t.Context(), brokers+" "+args); status != want.status || !strings.Contains(stdout+stderr, want.text) {
			t.Errorf("%s: status %d\n%s%s", args, status, stdout, stderr)
		}
	}
	wait.For(t, "the topics to go", func() bool { return topics() == 0 })

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan int, 1)
	go func() {
		status, _, _ := logbench(ctx, brokers+" --rate 100 --duration 1h")
		ended <- status
	}()
	wait.For(t, "the run's topic", func() bool { return topics() == 1 })
	interrupt()
	if status := <-ended; status != exitInterrupted {
		t.Errorf("an interrupted run gave status %d", status)
	}
	wait.For(t, "the interrupted run's topic to go", func() bool { return topics() == 0 })
}

func TestSavedResultsAreReadAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	status, table, stderr := logbench(t.Context(), "run disk-limit --systems disk --count 1 --warmup 0 --results", dir)
	saved, _ := filepath.Glob(filepath.Join(dir, "disk-limit-*"))
	if status != 0 || len(saved) != 3 {
		t.Fatalf("status %d, saved %v\n%s", status, saved, stderr)
	}
	json := saved[2]
	if _, again, stderr := logbench(t.Context(), "report --only disk-limit", json); again != table {
		t.Errorf("got\n%s%s\nwant\n%s", again, stderr, table)
	}
	if status, stdout, stderr := logbench(t.Context(), "compare", json, json); status != 0 || !strings.Contains(stdout, "+0.0%") {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
	if status, _, stderr := logbench(t.Context(), "compare", json, saved[0]); status != exitFailed || !strings.Contains(stderr, ".csv: not the JSON") {
		t.Errorf("status %d: %s", status, stderr)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"--acks 2", "--size 15", "--size 65MiB", "--size big", "--rate -1", "--partitions 0", "--duration 0s", "--set x", "--brokers=",
		"--keys -1", "--sync-cost 2s", "--baseline /no/such/program", "--baseline sh", "--size 100 --size 200", "--set retention.ms=1 --set retention.ms=2"} {
		flag := regexp.MustCompile(`[a-z]+`).FindString(args)
		if status, _, stderr := logbench(t.Context(), args); status != exitFailed || !strings.Contains(stderr, flag) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: status %d: %s", args, status, stderr)
		}
	}
}
