package replication_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestCommitsSurviveFailoverAndFullRestart(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		c := startCluster(t, 3, storage)
		c.write(600)
		c.converge()
		first := c.leader()
		c.Stop(first)
		c.write(50)
		c.restart(first)
		c.converge()
		for _, id := range c.IDs() {
			c.Stop(id)
		}
		for _, id := range c.IDs() {
			c.restart(id)
		}
		c.converge()
		c.write(1)
		c.converge()
	})
}

func TestLoneReplica(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		c := startCluster(t, 1, storage)
		c.write(10)
		c.restart(1)
		c.write(10)
		c.converge()
	})
}

func TestCutOffLeaderStopsServingAndLosesItsTail(t *testing.T) {
	forEachStorage(t, func(t *testing.T, storage replication.Storage) {
		c := startCluster(t, 3, storage)
		c.write(5)
		old := c.leader()
		lead := c.machines[old].serving()
		// With the followers' replicas closed, the links stay up and nothing commits.
		for _, id := range c.others(old) {
			if err := c.groups[id].Close(); err != nil {
				t.Fatal(err)
			}
		}
		var last *replication.Proposal
		for range 300 {
			var err error
			if _, last, err = c.propose(old); err != nil {
				t.Fatal(err)
			}
		}
		if err := last.Appended(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := lead.Confirm(t.Context()); !errors.Is(err, replication.ErrNotLeader) {
			t.Errorf("Confirm without a quorum gave %v", err)
		}

		c.Isolate(old)
		if _, err := last.Committed(t.Context(), 0); !errors.Is(err, replication.ErrUnknown) {
			t.Errorf("a write in flight gave %v, want ErrUnknown", err)
		}
		if _, _, err := c.propose(old); !errors.Is(err, replication.ErrNotLeader) {
			t.Errorf("a new write gave %v, want ErrNotLeader", err)
		}
		for _, id := range c.others(old) {
			c.restart(id) // its host may hold an append that left before the cut
		}
		c.write(20, c.others(old)...)
		c.Heal()
		c.converge()
		if storage == replication.RecordLog && !maps.Equal(c.stored(old), c.stored(c.others(old)[0])) {
			t.Error("the old leader's log differs")
		}
	})
}

func TestCutBetweenTwoOfThreeChangesNothing(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	c.awaitInSync(3)
	lead := c.machines[1].serving()
	c.Cut(1, 2)
	c.awaitInSync(2)
	for range 20 {
		c.write(1)
	}
	c.Heal()
	c.converge()
	if err := lead.Confirm(t.Context()); err != nil {
		t.Errorf("the leader was disturbed: %v", err)
	}
}

func (c *cluster) awaitLeader(id int32) {
	c.t.Helper()
	c.leader(id)
	for _, observer := range c.IDs() {
		if host := c.Host(observer); host != nil {
			wait.For(c.t, fmt.Sprintf("host %d to see host %d lead", observer, id), func() bool {
				leader, ok := host.Leader(groupID)
				return ok && leader.Node == id
			})
		}
	}
}

func TestLeadershipReturnsAndIsHandedOverWithoutFailedWrites(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.Stop(1)
	c.write(5)
	c.restart(1)
	wait.For(t, "the preferred leader", func() bool {
		c.write(3)
		return c.machines[1].serving() != nil
	})

	c.awaitInSync(3)
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		c.Host(1).Resign(t.Context())
	}()
	wait.For(t, "the handover", func() bool {
		c.write(3)
		return c.leader() != 1
	})
	<-resigned
	c.awaitLeader(2)
	c.converge()
}

func TestCommittedWaitsForCopies(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCluster(t, 3, replication.RecordLog)
		c.awaitLeader(1)
		c.Stop(3)
		_, p, err := c.propose(1)
		if err != nil {
			t.Fatal(err)
		}
		if result, err := p.Committed(t.Context(), 2); err != nil || result != 1 {
			t.Fatalf("a majority gave %v, %v", result, err)
		}
		if _, err := p.Committed(shortly(t), 3); !errors.Is(err, replication.ErrUnknown) {
			t.Fatalf("three copies on two hosts gave %v", err)
		}
		c.restart(3)
		if _, err := p.Committed(t.Context(), 3); err != nil {
			t.Fatal(err)
		}
	})
}

func TestTermsMapToOffsetsThroughRestartAndDroppedEntries(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, replication.RecordLog)
	var terms []uint64
	for range 3 {
		c.write(10)
		terms = append(terms, c.machines[1].serving().Term())
		if err := c.groups[1].DropHead(1 << 40); err != nil {
			t.Fatal(err)
		}
		c.restart(1)
	}
	c.leader()
	for i, term := range terms {
		if found, end, ok := c.groups[1].TermEnd(term); !ok || found != term || end != int64(10*(i+1)) {
			t.Errorf("term %d ends as %d at %d", term, found, end)
		}
	}
}

func TestManyGroupsSpreadAndFailOver(t *testing.T) {
	t.Parallel()
	const groups = 30
	c := hosttest.Start(t, 3)
	for group := range replication.GroupID(groups) {
		ids := c.IDs()
		voters := slices.Concat(ids[group%3:], ids[:group%3])
		for _, id := range ids {
			_, err := c.Host(id).Open(replication.GroupConfig{ID: group, Name: "g", Voters: voters, Bootstrap: true, Machine: new(list)})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	led := func(want map[int32]int) func() bool {
		return func() bool {
			got := map[int32]int{}
			for group := range replication.GroupID(groups) {
				if leader, _ := c.Host(3).Leader(group); len(leader.InSync) == len(want) {
					got[leader.Node]++
				}
			}
			return maps.Equal(got, want)
		}
	}
	wait.For(t, "an even spread", led(map[int32]int{1: 10, 2: 10, 3: 10}))
	c.Stop(1)
	wait.For(t, "the failover", func() bool {
		for group := range replication.GroupID(groups) {
			if leader, ok := c.Host(3).Leader(group); !ok || leader.Node == 1 {
				return false
			}
		}
		return true
	})
}
