package replication_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestGroupMovesGrowsAndShrinks(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		m := startMover(t, 4, storage, on(1))
		m.write(10)
		m.move(on(2))
		m.move(on(2, 3, 1)) // 1 has deleted its replica in between
		m.move(on(3, 4), 1, 2)
		m.crash(m.IDs()...)
		m.revive(m.IDs()...)
		m.write(3)
		m.move(on(1))
		if dirs, err := replication.LogDirs(m.Dir(3)); err != nil || len(dirs) > 0 {
			t.Errorf("host 3 still has %v: %v", dirs, err)
		}
	})
}

func TestLeadershipFollowsANewOrder(t *testing.T) {
	t.Parallel()
	m := startMover(t, 4, replication.RecordLog, on(1, 2, 3))
	m.move(on(3, 1, 2))
	m.awaitLeader(3) // also for host 4, which holds nothing
}

func TestLearnerCountsForNothingUntilItHasCaughtUp(t *testing.T) {
	t.Parallel()
	m := startMover(t, 3, replication.RecordLog, on(1, 2), func(cfg *replication.Config) { cfg.CopyRate = 1 })
	m.padding = 64 << 10
	for range 40 { // each in a segment of its own, so that the copy goes in small parts
		m.write(1)
	}
	m.place(on(1, 2, 3))
	m.awaitConfiguration(on(1, 2), 3)
	wait.For(t, "the copy's first part", func() bool { p := m.progress(); return p.Lacking[3] < p.Bytes*3/4 })
	m.write(1)
	if p := m.progress(); p.Lacking[3] < p.Bytes/2 || p.Lacking[2] != 0 || p.CompletedEpoch != 0 || len(p.Committed.Voters) != 2 {
		t.Fatalf("at one byte a second: %+v", p)
	}
	m.move(on(1, 2)) // calls it off
}

func TestNonVotersMakeNoMajority(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 5, replication.StateLog, on(1, 2, 3))
		m.move(on(1, 2, 3), 4, 5)
		m.awaitLeader(1)
		m.awaitInSync(3)
		m.crash(3)
		_, p, err := m.propose(1)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Committed(t.Context(), 2); err != nil {
			t.Fatal(err)
		}
		if _, err := p.Committed(shortly(t), 3); !errors.Is(err, replication.ErrUnknown) {
			t.Errorf("three copies from two voters gave %v", err)
		}
		lead := m.machines[1].serving()
		m.crash(2)
		<-lead.Done()
		if err := lead.Confirm(t.Context()); err == nil {
			t.Error("non-voters confirmed the leader")
		}
		m.expectNoLeader(1, 4, 5)
	})
}

func TestDeadVoterIsReplacedAndComesBackHarmless(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 4, replication.RecordLog, on(1, 2, 3))
		m.write(5)
		m.converge(1, 2, 3)
		m.uninformed = on(3)
		m.Isolate(3)
		m.move(on(1, 2, 4))
		term := m.machines[m.leader(1)].serving().Term()
		m.Heal()
		m.expectNoLeader(3)
		m.write(5)
		if got := m.machines[m.leader()].serving().Term(); got != term {
			t.Errorf("the term went from %d to %d", term, got)
		}
	})
}

// Host 3 still takes 1, 2 and 3 for the voters. Host 2 was one, and is empty now.
func TestReplicaAddedAgainElectsNoStaleOne(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 4, replication.RecordLog, on(1, 2, 3))
		m.write(5)
		m.converge(1, 2, 3)
		m.uninformed = on(3)
		m.Isolate(3)
		m.move(on(1, 4))
		m.crash(1, 4)
		m.place(on(1, 2))
		m.Heal()
		m.expectNoLeader(2, 3)
		m.revive(1, 4)
		m.move(on(1, 2))
	})
}

func TestPairThatHasGrownTrustsNoEmptyPartner(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 3, replication.RecordLog, on(1, 2))
		m.place(on(1, 2, 3))
		wait.For(t, "three voters", func() bool { return len(m.progress().Committed.Voters) == 3 })
		m.crash(2)
		m.write(5, 1, 3)
		m.converge(1, 3)
		m.crash(1, 3)
		m.Wipe(1)
		m.revive(2, 1) // 1 is told of two voters, since the move was never seen to complete
		m.expectNoLeader(1, 2)
		m.revive(3)
		m.write(1)
		m.converge()
	})
}

func TestPairThatCameFromAMoveRepairsItself(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		m := startMover(t, 3, storage, on(1, 2, 3))
		m.move(on(2, 3))
		m.crash(2, 3)
		m.Wipe(2)
		m.revive(2, 3)
		m.write(3)
		m.converge(2, 3)
	})
}

func TestVoterThatMissedAChangeVotesForANewcomer(t *testing.T) {
	t.Parallel()
	m := startMover(t, 4, replication.RecordLog, on(1, 2, 3))
	m.write(1)
	m.converge(1, 2, 3)
	m.crash(3)
	m.place(on(1, 4, 3))
	m.awaitCompletion()
	m.write(5)
	m.converge(1, 4)
	m.crash(1)
	m.revive(3)
	m.write(5, 3, 4)
	m.converge(3, 4)
}

// None of the replicas that host 1 led is left to tell it of a later term.
func TestForgottenLeaderHoldsUpNoElection(t *testing.T) {
	t.Parallel()
	m := startMover(t, 5, replication.StateLog, on(1, 2, 3))
	m.awaitLeader(1)
	m.write(1)
	m.converge(1, 2, 3)
	m.Isolate(1)
	m.place(on(4, 5, 1))
	m.awaitCompletion()
	m.write(1, 4, 5)
	m.converge(4, 5)
	m.crash(4, 5)
	m.Heal()
	wait.For(t, "the links", func() bool { return m.Host(1).Alive(2) })
	m.revive(5)
	m.write(1, 1, 5)
	m.converge(1, 5)
}

func TestLeaderWithOldNewsDoesNotMoveBack(t *testing.T) {
	t.Parallel()
	m := startMover(t, 4, replication.RecordLog, on(1, 2, 3))
	m.crash(4)
	m.place(on(1, 2, 4))
	m.awaitConfiguration(on(1, 2, 3), 4)
	m.uninformed = on(2)
	m.move(on(2, 1, 3))
	m.awaitLeader(2)
	m.write(5)
	if p := m.progress(); p.Committed.Epoch != 2 || p.CompletedEpoch != 2 || len(p.Lacking) != 2 {
		t.Errorf("under a leader that knows epoch 1: %+v", p)
	}
}

// Host 2 has yet to hear that it was dropped, and would then delete its replica.
func TestLearnerDoesNotVoteBeforeItsBrokerKnows(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		m := startMover(t, 2, replication.RecordLog, on(1, 2))
		m.write(5)
		m.uninformed = on(2)
		m.move(on(1))
		m.place(on(2))
		m.awaitConfiguration(on(1), 2)
		m.converge()
		m.expectNoLeader(2)
		m.awaitConfiguration(on(1), 2)
		if err := m.groups[2].Delete(); err != nil {
			t.Fatal(err)
		}
		m.groups[2], m.uninformed = nil, nil
		m.move(on(2))
	})
}

func TestUncommittedChangeIsUndone(t *testing.T) {
	t.Parallel()
	m := startMover(t, 4, replication.RecordLog, on(1, 2, 3))
	m.awaitLeader(1)
	m.write(5)
	m.converge(1, 2, 3)
	m.awaitInSync(3)
	// Hosts stay up, so 1 goes on leading, but nobody takes its entries.
	for _, id := range on(2, 3) {
		if err := m.groups[id].Close(); err != nil {
			t.Fatal(err)
		}
	}
	before := m.groups[1].Log().Bounds().NextIndex
	if err := m.Host(1).Place(groupID, replication.Placement{Epoch: 9, Voters: on(4)}); err != nil {
		t.Fatal(err)
	}
	wait.For(t, "the change to be written", func() bool { return slices.Contains(kindsFrom(t, m.groups[1].Log(), before), 2) })
	m.crash(1, 2, 3)
	m.revive(2, 3)
	m.write(5, 2, 3)
	m.revive(1)
	m.converge(1, 2, 3)
	m.move(on(1)) // an epoch below 9, and steps that only host 1 can take
}

func kindsFrom(t *testing.T, l *log.Log, index uint64) (kinds []uint8) {
	var v log.View
	defer v.Release()
	if err := l.ReadIndex(&v, index, l.Bounds().NextIndex, 1<<20); err != nil {
		t.Fatal(err)
	}
	for _, e := range v.Entries {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}

func TestConfigurationOutlivesItsEntry(t *testing.T) {
	t.Parallel()
	m := startMover(t, 3, replication.RecordLog, on(1))
	m.move(on(2))
	m.padding = 8 << 10
	changed := m.groups[2].Log().Bounds().NextIndex
	for range 10 {
		m.write(4)
	}
	wait.For(t, "the head to go", func() bool {
		return m.groups[2].DropHead(changed+30) == nil && m.groups[2].Log().Bounds().FirstIndex > changed
	})
	m.crash(2)
	m.completed.Voters = on(1) // the log knows better than whoever opens it
	m.revive(2)
	m.move(on(3))
}

func TestBadPlacementIsRefused(t *testing.T) {
	t.Parallel()
	host := startCluster(t, 1, replication.StateLog).Host(1)
	for _, p := range []replication.Placement{{Epoch: 1}, {Epoch: 1, Voters: on(1, 1)}, {Epoch: 1, Voters: on(1), NonVoters: on(1)}} {
		if host.Place(groupID, p) == nil {
			t.Errorf("%+v was taken", p)
		}
	}
	if err := host.Place(groupID+1, replication.Placement{Epoch: 1, Voters: on(1)}); !errors.Is(err, replication.ErrBusy) {
		t.Errorf("a group that is not open gave %v", err)
	}
}
