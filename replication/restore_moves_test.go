package replication_test

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// onSmallGroup runs a test on n hosts, whose group has the given voters and ten records.
func onSmallGroup(t *testing.T, n int, voters []int32, test func(restorable)) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := newCluster(t, n, replication.RecordLog)
		c.config.Voters, c.config.Gap = voters, func(log.Entry) []byte { return []byte(gapValue) }
		c.openAll()
		c.write(10, voters...)
		c.converge(voters...)
		test(restorable{cachingCluster{cluster: c}})
	})
}

func (c restorable) place(p replication.Placement, ids ...int32) {
	for _, id := range ids {
		if err := c.Host(id).Place(groupID, p); err != nil {
			c.t.Fatal(err)
		}
	}
}

// moveAndWrite leaves the group at p, with five more records.
func (c restorable) moveAndWrite(p replication.Placement) {
	c.place(p, c.IDs()...)
	wait.For(c.t, "the move", func() bool {
		leader, _ := c.Host(p.Voters[0]).Leader(groupID)
		return leader.CompletedEpoch == p.Epoch && leader.Node == p.Voters[0]
	})
	c.write(5, p.Voters...)
	c.converge(p.Voters...)
}

var grownToTwo = replication.Placement{Epoch: 1, Voters: on(1, 2)}

func TestARestoredSoleVoterWaitsForTheVotersThatItHasForgotten(t *testing.T) {
	onSmallGroup(t, 2, on(1), func(c restorable) {
		restore := c.backUp(1)
		c.moveAndWrite(grownToTwo)
		c.Stop(2)
		restore()
		c.restart(1)
		c.place(grownToTwo, 1)
		c.expectNoLeader(1)

		c.restart(2)
		c.write(5)
		c.converge()
	})
}

// The controller's own placement and list of brokers are restored along with it.
func TestARestoredSoleVoterHearsFromBrokersThatJoinedLater(t *testing.T) {
	onSmallGroup(t, 1, on(1), func(c restorable) {
		restore := c.backUp(1)
		c.Join(2, 1)
		c.open(2)
		c.moveAndWrite(grownToTwo)
		c.Stop(2)
		restore()
		c.restart(1)
		never(c.t, time.Second, "it led before it could be greeted", func() bool { return c.machines[1].serving() != nil })
		c.restart(2)
		c.write(5)
		c.converge()
	})
}

func TestARestoredSoleVoterThatHasMissedNoMoveWaitsForNobody(t *testing.T) {
	onSmallGroup(t, 2, on(1), func(c restorable) {
		c.stop(1, 2)
		c.backUp(1)()
		c.restart(1)
		c.write(5, 1)
		c.converge(1)
	})
}

func TestARestoreDuringAMoveWaitsOnlyForItsBrokers(t *testing.T) {
	onSmallGroup(t, 3, on(1), func(c restorable) {
		c.stop(2, 3)
		c.place(grownToTwo, 1)
		wait.For(c.t, "the move to begin", func() bool {
			p, err := c.Host(1).Progress(c.t.Context(), groupID)
			return err == nil && p.Committed.Epoch == grownToTwo.Epoch
		})
		c.Stop(1)
		c.backUp(1)()
		c.restart(1)
		c.place(grownToTwo, 1)
		c.expectNoLeader(1)

		c.restart(2)
		c.write(5, 1)
	})
}

func TestARestoredVoterIsNotTheSurvivorOfAPairThatHasMoved(t *testing.T) {
	onSmallGroup(t, 3, on(1, 2), func(c restorable) {
		restore := c.backUp(2)
		c.moveAndWrite(replication.Placement{Epoch: 1, Voters: on(3, 2)})
		c.Wipe(1)
		c.restart(1)
		c.Stop(3)
		restore()
		c.restart(2)
		back := replication.Placement{Epoch: 2, Voters: on(1, 2)}
		c.place(back, 1, 2)
		c.expectNoLeader(1, 2)

		c.restart(3)
		c.moveAndWrite(back)
	})
}

func TestARestoredReplicaVotesForAnotherThanItsOldPartner(t *testing.T) {
	onSmallGroup(t, 2, on(1, 2), func(c restorable) {
		c.Stop(1)
		if err := replication.MarkRecovering(c.groups[2], 3); err != nil {
			c.t.Fatal(err)
		}
		c.Stop(2)
		c.backUp(2)()
		c.restart(1, 2)
		c.write(5)
		c.converge()
	})
}
