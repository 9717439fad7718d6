package replication_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// addLearner takes a move under host 1 as far as a learner that is in sync. goOn
// returns once the next configuration is in the leader's log.
func (m *mover) addLearner(from, to []int32, learner int32) (goOn func()) {
	m.t.Helper()
	m.holders = append(slices.Clone(m.holders), learner)
	m.inform()
	m.uninformed = on(learner)
	m.place(to)
	m.awaitConfiguration(from, learner)
	wait.For(m.t, "followers in sync", func() bool { p := m.progress(); return p.Lacking[2] == 0 && p.Lacking[learner] == 0 })
	return func() {
		before := m.groups[1].Log().Bounds().NextIndex
		m.uninformed = nil
		m.inform()
		wait.For(m.t, "the next configuration", func() bool { return slices.Contains(kindsFrom(m.t, m.groups[1].Log(), before), 2) })
	}
}

// Raft discards an acknowledgement of a promotion that comes before it counts the
// new voter. The hook is global, so this test runs alone.
func TestIdleGroupCommitsAPromotionThatIsAnsweredEarly(t *testing.T) {
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 4, replication.StateLog, on(1, 2, 3))
		m.awaitLeader(1)
		m.crash(3)
		promote := m.addLearner(on(1, 2, 3), on(1, 2, 4), 4)
		defer replication.PauseRaftAfterDispatch(t)()
		release := replication.HangAppends(m.groups[2]) // or the old majority would commit it
		defer release()
		promote()
		<-shortly(t).Done()
		release()
		m.awaitCompletion()
	})
}

// Host 1 wakes with its links and its claim intact, and knows none of the other voters.
func TestClaimOfAForgottenLeaderHoldsUpNoElection(t *testing.T) {
	t.Parallel()
	m := startMover(t, 5, replication.StateLog, on(1, 2, 3))
	m.awaitLeader(1)
	m.write(1)
	m.converge(1, 2, 3)
	stale := m.machines[1].serving()
	thaw := replication.Freeze(m.Host(1))
	defer thaw()
	m.uninformed = on(1)
	m.Isolate(1)
	m.place(on(4, 5, 1))
	m.awaitCompletion()
	m.crash(4, 5)
	m.Heal()
	wait.For(t, "the links", func() bool { return replication.IsMutual(m.Host(1), 2) && replication.IsMutual(m.Host(1), 3) })
	thaw()
	for _, id := range on(4, 5) {
		host := m.Restart(id)
		wait.For(t, "the stale claim", func() bool { leader, _ := host.Leader(groupID); return leader.Node == 1 })
	}
	if stale.Serving() {
		t.Error("the forgotten leader serves")
	}
	m.inform()
	m.leader(4, 5)
	m.write(1)
	m.converge(1, 4, 5)
}

// Without the mark of a pair, the other voter could not repair it.
func TestDamagedVoterStaysWhileAPairIsUnmarked(t *testing.T) {
	t.Parallel()
	m := startMover(t, 3, replication.RecordLog, on(1, 2))
	m.awaitLeader(1)
	m.write(5)
	unmark := m.addLearner(on(1, 2), on(1, 2, 3), 3)
	release := replication.HangAppends(m.groups[2])
	defer release()
	unmark()
	m.groups[2].ReportDamage(log.ErrDamaged)
	replication.AskToSetAside(m.groups[2], 1)
	release()
	wait.For(t, "the damaged replica to be set aside", func() bool { return exists(m.dir(2) + ".damaged") })
	m.awaitCompletion()
	m.converge()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestDamagedLeaderKeepsTheReplicaThatCouldRepairIt(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 2, replication.RecordLog, on(1, 2))
		m.awaitLeader(1)
		m.write(5)
		m.awaitInSync(2)
		m.Host(2).Resign(t.Context()) // it will not take over, as with a full disk
		m.groups[1].ReportDamage(log.ErrDamaged)
		m.place(on(1))
		for range 5 {
			if <-shortly(t).Done(); m.isComplete() {
				t.Fatal("the only whole replica was deleted")
			}
		}
		m.crash(2)
		m.revive(2)
		m.awaitCompletion()
		m.converge(1)
	})
}

func TestDamageIsJudgedByTheVotersOfToday(t *testing.T) {
	t.Parallel()
	m := startMover(t, 3, replication.RecordLog, on(1))
	m.write(5)
	m.move(on(1, 2, 3))
	m.awaitInSync(3)
	m.awaitLeader(1)
	failed := m.groups[1].Log()
	replication.Fail(m.groups[1], log.ErrDamaged)
	wait.For(t, "a repair", func() bool { l := m.groups[1].Log(); return l != nil && l != failed })
	if !exists(m.dir(1) + ".damaged") {
		t.Error("one of three replicas was not set aside")
	}

	m.move(on(2))
	replication.Fail(m.groups[2], log.ErrDamaged)
	wait.For(t, "the replica to stop", func() bool { return replication.IsEmpty(m.groups[2]) })
	if !exists(m.dir(2)) {
		t.Error("the only replica was set aside")
	}
}

// A move that replaces a dead broker passes through four voters. A repair needs a
// commit by three of them.
func TestDamagedVoterStaysWhileOneOfFourIsDown(t *testing.T) {
	t.Parallel()
	m := startMover(t, 4, replication.RecordLog, on(1, 2, 3, 4))
	m.awaitLeader(1)
	m.write(5)
	m.awaitInSync(4)
	m.crash(4)
	m.awaitInSync(3)
	m.groups[3].ReportDamage(log.ErrDamaged)
	replication.AskToSetAside(m.groups[3], 1)
	m.place(on(1, 2, 3))
	m.awaitCompletion()
	wait.For(t, "the damaged replica to be set aside", func() bool { return exists(m.dir(3) + ".damaged") })
	m.write(1)
	m.converge(1, 2, 3)
}

// A leader on a slow disk can take a reply after its sender has restarted and rejoined.
func TestAnIdleLeaderLearnsAFollowersNewIncarnation(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCluster(t, 3, replication.RecordLog)
		c.awaitLeader(1)
		c.awaitInSync(3)
		time.Sleep(electionsTime) // until no append is in flight
		replication.TakeStaleReply(c.groups[1], 2)
		wait.For(t, "the follower to be fit for promotion", func() bool { return replication.MayPromote(c.groups[1], 2) })
	})
}
