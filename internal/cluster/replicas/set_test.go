package replicas

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startSets founds a cluster of two brokers without client ports.
func startSets(ctx context.Context, t *testing.T) (one, two *Set) {
	t.Helper()
	hosts, logger := hosttest.Start(t, 2), slog.New(slog.DiscardHandler)
	open := func(id int32) *controller.Controller {
		c, err := controller.Open(hosts.Host(id), logger)
		must(t, err)
		t.Cleanup(func() { must(t, c.Close()) })
		return c
	}
	start := func(id int32, c *controller.Controller) *Set {
		must(t, c.Register(ctx, "localhost", id, "", ""))
		s := Start(Config{Host: hosts.Host(id), Controller: c, Logger: logger})
		t.Cleanup(func() { must(t, s.Close()) })
		return s
	}
	first, second := open(1), open(2)
	return start(1, first), start(2, second)
}

// A replica that is still open on its way to deletion must not be taken for the one
// that follows it, or the partition would move onto files that are about to go.
func TestAPartitionNeverReturnsToADoomedReplica(t *testing.T) {
	hosttest.OnVirtualTime(t, returnToADoomedReplica)
}

func returnToADoomedReplica(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	one, two := startSets(ctx, t)
	submit := func(op controller.Operation) {
		t.Helper()
		must(t, one.cfg.Controller.Submit(ctx, []controller.Operation{op}, controller.Options{})[0])
	}
	placed := func(s *Set) controller.Partition {
		topic, _ := s.reconciled.Load().Topic("a")
		return topic.Partitions[0]
	}
	reassign := func(replicas ...int32) {
		t.Helper()
		submit(controller.Operation{Reassign: &controller.Reassign{Topic: "a", Replicas: replicas}})
		wait.For(t, "the assignment", func() bool { return slices.Equal(placed(two).TargetAssignment.Voters, replicas) })
	}
	arrived := func() bool { return !placed(two).Moving() }

	submit(controller.Operation{Create: &controller.Create{Topic: "a", ID: uuid.New(), Partitions: -1, Replicas: -1, Assignment: [][]int32{{2}}}})
	wait.For(t, "the replica to open", func() bool { _, err := two.Partition("a", 0); return err == nil })
	doomed, _ := two.replica(placed(two).Group)
	func() {
		doomed.inUse.RLock() // as a slow cleaner would
		defer doomed.inUse.RUnlock()
		reassign(1)
		wait.For(t, "the replica to end", func() bool { return doomed.ctx.Err() != nil })
		reassign(1, 2)
		reassign(2)
		// Time is virtual, so however slow the machine, the brokers get all of this time to go wrong.
		for until := time.Now().Add(5 * time.Second); time.Now().Before(until); time.Sleep(10 * time.Millisecond) {
			if leader, _ := one.cfg.Host.Leader(doomed.Group); slices.Contains(leader.InSync, 2) {
				t.Fatalf("the replica that is being deleted votes: %+v", leader)
			}
		}
	}()
	wait.For(t, "the partition to return", arrived)
	if leader, _ := two.cfg.Host.Leader(doomed.Group); leader.Node != 2 {
		t.Errorf("the leader is %+v", leader)
	}
}
