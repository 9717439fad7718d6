package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// counts returns a queue's figures once no record is in flight.
func counts(ctx context.Context, t *testing.T, queue string) admin.QueueCounts {
	t.Helper()
	cl := brokertest.Client(t, brokers)
	var report admin.QueueReport
	wait.For(t, "the locks to end", func() bool {
		var err error
		report, err = admin.Wrap(cl).Queue(ctx, queue)
		return err == nil && report.InFlight == 0
	})
	return report.QueueCounts
}

func TestAPanicFailsOnlyItsJob(t *testing.T) {
	ctx, cfg := queueOf(t, append([]string{"panic", "exit"}, slices.Repeat([]string{"fine"}, 14)...)...)
	var (
		mu      sync.Mutex
		reports []error
	)
	cfg.Concurrency, cfg.MaxAttempts, cfg.Limit = 8, 1, 16
	cfg.OnError = func(err error) { mu.Lock(); reports = append(reports, err); mu.Unlock() }
	run(ctx, t, cfg, explode)
	if c := counts(ctx, t, cfg.Queue); c.Dead != 2 || *c.Waiting != 0 {
		t.Errorf("%d are dead and %d wait", c.Dead, *c.Waiting)
	}
	if len(reports) != 2 || !errors.Is(errors.Join(reports...), errFailed) {
		t.Fatalf("OnError got %v", reports)
	}
	for _, err := range reports {
		if !strings.Contains(err.Error(), "worker_test.explode(") {
			t.Errorf("the handler's stack is missing from: %v", err)
		}
	}
}

func explode(_ context.Context, r worker.Record) error {
	switch string(r.Value) {
	case "panic":
		panic(errFailed)
	case "exit":
		runtime.Goexit()
	}
	return nil
}

func TestAStopCostsUnstartedJobsNoAttempt(t *testing.T) {
	const quick, slow, total = 40, 4, 80
	ctx, cfg := queueOf(t, slices.Repeat([]string{"job"}, total)...)
	cfg.Concurrency, cfg.MaxAttempts, cfg.DrainTimeout = slow, 1, 1
	running, stop := context.WithCancel(ctx)
	defer stop()
	cl := brokertest.Client(t, brokers)
	var started atomic.Int32
	first := run(running, t, cfg, func(ctx context.Context, _ worker.Record) error {
		n := started.Add(1)
		for n == quick+slow && ctx.Err() == nil { // the quick ones have made it fetch ahead
			if report, err := admin.Wrap(cl).Queue(ctx, cfg.Queue); err == nil && report.InFlight > slow {
				stop()
			}
		}
		if n > quick {
			<-ctx.Done()
		}
		return nil
	})
	if c := counts(ctx, t, cfg.Queue); c.Dead != 0 {
		t.Fatalf("%d jobs are dead", c.Dead)
	}
	cfg.Limit, cfg.DrainTimeout = total-len(first), 0
	expect(t, run(ctx, t, cfg, accept), slices.Repeat([]string{"job"}, total-quick-slow)...)
}

// mortalVariable makes the test binary a worker. It holds the concurrency, the
// attempts, the topic and the brokers.
const mortalVariable = "RAFTWOOD_TEST_MORTAL_WORKER"

// beMortal prints each job that it finishes, and dies of the one named "killer".
func beMortal(args []string) {
	cfg := worker.Config{Queue: "q" + args[2], Topics: args[2:3], Brokers: args[3:], Backoff: 1e6}
	cfg.Concurrency, _ = strconv.Atoi(args[0])
	cfg.MaxAttempts, _ = strconv.Atoi(args[1])
	log.Fatal(worker.Run(context.Background(), cfg, func(_ context.Context, r worker.Record) error {
		if string(r.Value) == "killer" {
			os.Exit(3)
		}
		_, err := fmt.Printf("%s/%d\n", r.Value, r.Attempt)
		return err
	}))
}

func TestAJobThatKillsItsProcessTakesNoNeighbour(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ concurrency, attempts, deaths int }{{1, 1, 2}, {8, 1, 3}, {8, 3, 4}, {20, 1, 4}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			var jobs, want []string
			for i := range 24 {
				jobs, want = append(jobs, fmt.Sprintf("%02d", i)), append(want, fmt.Sprintf("%02d/1", i))
			}
			ctx, cfg := queueOf(t, slices.Insert(jobs, 3, "killer")...)
			living, end := context.WithCancel(ctx)
			var (
				printed    strings.Builder
				deaths     int
				supervisor sync.WaitGroup
			)
			defer supervisor.Wait()
			defer end()
			supervisor.Go(func() {
				for living.Err() == nil {
					cmd := exec.CommandContext(living, os.Args[0])
					cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d %d %s %s", mortalVariable, c.concurrency, c.attempts, cfg.Topics[0], strings.Join(brokers, " ")))
					cmd.Stdout, cmd.Stderr = &printed, t.Output()
					if _ = cmd.Run(); cmd.ProcessState.ExitCode() == 3 {
						deaths++
					}
				}
			})
			cl := brokertest.Client(t, brokers)
			var report admin.QueueReport
			wait.For(t, "every job to end", func() bool {
				var err error
				report, err = admin.Wrap(cl).Queue(ctx, cfg.Queue)
				return err == nil && report.Dead > 0 && *report.Waiting+report.InFlight+report.Retrying == 0
			})
			end()
			supervisor.Wait()
			expect(t, slices.Compact(slices.Sorted(strings.FieldsSeq(printed.String()))), want...)
			if report.Dead != 1 || deaths != c.deaths {
				t.Errorf("%d jobs are dead, after %d deaths", report.Dead, deaths)
			}
		})
	}
}
