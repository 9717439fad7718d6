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

// Broker 3 has never voted, so it has forgotten nothing, and makes a majority with broker 4.
func TestABrokerThatFirstHearsOfAPartitionAfterItsMoveVotes(t *testing.T) {
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		hosts, logger := hosttest.Start(t, 4), slog.New(slog.DiscardHandler)
		controllers, sets := map[int32]*controller.Controller{}, map[int32]*Set{}
		for _, id := range hosts.IDs() {
			c, err := controller.Open(hosts.Host(id), logger)
			must(t, err)
			t.Cleanup(func() { must(t, c.Close()) })
			controllers[id] = c
		}
		start := func(id int32) {
			must(t, controllers[id].Sync(ctx))
			sets[id] = Start(Config{Host: hosts.Host(id), Controller: controllers[id], Logger: logger})
			t.Cleanup(func() { must(t, sets[id].Close()) })
		}
		for _, id := range hosts.IDs() {
			must(t, controllers[id].Register(ctx, "localhost", id, "", ""))
		}
		start(1)
		start(2)
		start(4)

		placed := func() controller.Partition {
			topic, _ := controllers[4].Image().Topic("a")
			return topic.Partitions[0]
		}
		for _, op := range []controller.Operation{
			{Create: &controller.Create{Topic: "a", ID: uuid.New(), Partitions: -1, Replicas: -1, Assignment: [][]int32{{1, 2, 3}}}},
			{Reassign: &controller.Reassign{Topic: "a", Replicas: []int32{1, 3, 4}}},
		} {
			must(t, controllers[4].Submit(ctx, []controller.Operation{op}, controller.Options{})[0])
		}
		wait.For(t, "the move to end", func() bool { return slices.Equal(placed().Replicas, []int32{1, 3, 4}) })
		must(t, sets[1].Close())

		start(3)
		wait.For(t, "the two replicas that are up to elect a leader", func() bool {
			leader, ok := hosts.Host(3).Leader(placed().Group)
			return ok && leader.Node != 1 && slices.Contains(leader.InSync, 3) && slices.Contains(leader.InSync, 4)
		})
	})
}
