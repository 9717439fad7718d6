package replicas

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startSet starts a broker without a client port. It founds a cluster unless join is set.
func startSet(ctx context.Context, t *testing.T, id int32, join string) *Set {
	t.Helper()
	logger := slog.New(slog.DiscardHandler)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	host, err := replication.Start(ctx, replication.Config{ID: id, Dir: t.TempDir(), Listener: listener, Advertise: listener.Addr().String(), Join: join})
	must(t, err)
	t.Cleanup(func() { must(t, host.Close()) })
	c, err := controller.Open(host, logger)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	must(t, c.Register(ctx, "localhost", id, ""))
	s := Start(Config{Host: host, Controller: c, Logger: logger})
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// A replica that is still open on its way to deletion must not be taken for the one
// that follows it, or the partition would move onto files that are about to go.
func TestAPartitionNeverReturnsToADoomedReplica(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	one := startSet(ctx, t, 1, "")
	two := startSet(ctx, t, 2, one.cfg.Host.Addr())
	submit := func(op controller.Operation) {
		t.Helper()
		must(t, one.cfg.Controller.Submit(ctx, []controller.Operation{op}, controller.Options{})[0])
	}
	placed := func(s *Set) controller.Partition {
		topic, _ := s.reconciled.Load().Topic("a")
		return topic.Partitions[0]
	}
	sendPlacement := func(replicas ...int32) {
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
		sendPlacement(1)
		wait.For(t, "the replica to end", func() bool { return doomed.ctx.Err() != nil })
		sendPlacement(1, 2)
		sendPlacement(2)
		for until := time.Now().Add(time.Second); time.Now().Before(until); time.Sleep(10 * time.Millisecond) {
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
