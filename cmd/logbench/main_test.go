package main

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/internal/brokertest"
	"github.com/raftwood/raftwood/internal/wait"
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
	table := regexp.MustCompile(`(?s)1,024 B .* acks=all, partitions=6, replicas=3\n.*msg/s +MB/s +p50 ms +p95 ms +p99 ms.*produce.*consume.*All 300 records`)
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
		"--replicas 4": {exitFailed, "create a topic"},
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

func TestBadFlagsAreNamed(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"--acks 2", "--size 15", "--size 65MiB", "--size big", "--rate -1", "--partitions 0", "--duration 0s", "--set x", "--brokers="} {
		flag := regexp.MustCompile(`[a-z]+`).FindString(args)
		if status, _, stderr := logbench(t.Context(), args); status != exitFailed || !strings.Contains(stderr, flag) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: status %d: %s", args, status, stderr)
		}
	}
}
