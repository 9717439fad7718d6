package replication_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAssessingSurvivors(t *testing.T) {
	t.Parallel()
	of := func(term, index uint64, voters ...int32) replication.ReplicaState {
		return replication.ReplicaState{Term: term, LogTerm: term, Index: index, Voters: voters, Clean: true}
	}
	paired := func(r replication.ReplicaState) replication.ReplicaState { r.Paired = true; return r }
	unclean := func(r replication.ReplicaState) replication.ReplicaState { r.Clean = false; return r }
	for name, c := range map[string]struct {
		all          replication.ReplicaStates
		best         int32
		stuck, lossy bool
	}{
		"two of three":                   {replication.ReplicaStates{1: of(2, 5, 1, 2, 3), 2: of(2, 6, 1, 2, 3)}, 2, false, false},
		"two of three, one restored":     {replication.ReplicaStates{1: of(2, 5, 1, 2, 3), 2: unclean(of(2, 6, 1, 2, 3))}, 2, true, true},
		"two of three, one empty":        {replication.ReplicaStates{1: of(2, 5, 1, 2, 3), 2: {}}, 1, true, true},
		"a later term beats more":        {replication.ReplicaStates{1: of(2, 9, 1, 2, 3, 4, 5), 2: of(3, 6, 1, 2, 3, 4, 5)}, 2, true, true},
		"one of a pair":                  {replication.ReplicaStates{1: paired(of(2, 5, 1, 2))}, 1, true, false},
		"a restored one of a pair":       {replication.ReplicaStates{1: unclean(paired(of(2, 5, 1, 2)))}, 1, true, true},
		"one of two that may have grown": {replication.ReplicaStates{1: of(2, 5, 1, 2)}, 1, true, true},
		"two of four that may be three":  {replication.ReplicaStates{1: of(2, 5, 1, 2, 3, 4), 2: of(2, 5, 1, 2, 3, 4)}, 1, true, true},
		"a learner":                      {replication.ReplicaStates{3: paired(of(2, 5, 1, 2))}, 3, true, true},
		"forced already":                 {replication.ReplicaStates{1: of(9, 7, 1), 2: of(2, 5, 1, 2, 3, 4, 5)}, 1, false, false},
		"restored from before a move":    {replication.ReplicaStates{1: unclean(of(2, 5, 1)), 3: of(2, 9, 1, 2, 3)}, 3, true, true},
		"nothing":                        {replication.ReplicaStates{1: {}}, -1, true, true},
	} {
		if v := c.all.Assess(); v.Best != c.best || v.Stuck != c.stuck || v.Lossy != c.lossy {
			t.Errorf("%s: %+v, want best %d, stuck %v, lossy %v", name, v, c.best, c.stuck, c.lossy)
		}
	}
}

// force has host 1 go on alone, unless it does already.
func (c *cluster) force() error { return c.forceAfter(0) }

// forceAfter is force for a group that has had earlier recoveries.
func (c *cluster) forceAfter(earlier uint64) error {
	found, err := c.Host(1).ReplicaStates([]replication.GroupID{groupID}, false)
	own := found[groupID]
	if v := (replication.ReplicaStates{1: own}).Assess(); err == nil && v.Stuck {
		err = c.Host(1).Force(replication.ForceRequest{Group: groupID, Index: own.Index, LogTerm: own.LogTerm, Term: v.Term, Lossy: v.Lossy, Earlier: earlier})
	}
	return err
}

func TestPowerCutAtEveryOperationOfForcing(t *testing.T) {
	t.Parallel()
	for _, empty := range []bool{false, true} {
		t.Run(fmt.Sprint("empty=", empty), func(t *testing.T) {
			t.Parallel()
			for cut, finished := 0, false; !finished; cut++ {
				finished = !t.Run(fmt.Sprint(cut), func(t *testing.T) { finished = cutWhileForcing(t, empty, cut) }) || finished
			}
		})
	}
}

// cutWhileForcing reports whether the cut came too late.
func cutWhileForcing(t *testing.T, empty bool, cut int) (finished bool) {
	c, d := startOnFaultyDisks(t, 3, uint64(cut))
	c.config.Gap = func(log.Entry) []byte { return []byte(gapValue) }
	c.write(3)
	c.converge()
	kept := c.written
	if c.Stop(1); empty {
		kept = nil
		if err := d[1].RemoveAll(c.dir(1)); err != nil {
			t.Fatal(err)
		}
		if err := d[1].SyncDir(c.Dir(1) + "/groups"); err != nil {
			t.Fatal(err)
		}
	}
	c.Stop(2)
	c.Stop(3)
	c.restart(1)

	d[1].CutAfter(cut)
	finished = c.force() == nil && !d[1].Off()
	c.cutPower(d, 1)
	if err := c.force(); err != nil {
		t.Fatal(err)
	}
	c.leader(1)
	got := c.machines[1].applied()
	gaps := got[min(len(kept), len(got)):]
	if len(gaps) == 0 || !slices.Equal(got[:len(kept)], kept) || slices.ContainsFunc(gaps, func(v string) bool { return v != gapValue }) {
		t.Fatalf("the log holds %q, want %q and a gap", got, kept)
	}
	if next := c.groups[1].Log().Bounds().NextOffset; next < 1_000_000_003 {
		t.Fatalf("the log goes on at %d, where lost records may have been", next)
	}
	return finished
}

// survive leaves host 1 alone, with a log that can take gaps.
func (c *cluster) survive() {
	c.config.Gap = func(log.Entry) []byte { return []byte(gapValue) }
	for _, id := range c.IDs() {
		c.Stop(id)
	}
	c.restart(1)
}

func TestFailedForcingsChangeNoVerdictAndJumpOnce(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 2, 1)
	c.write(3)
	c.converge()
	wait.For(t, "a pair", func() bool {
		found, err := c.Host(1).ReplicaStates([]replication.GroupID{groupID}, false)
		return err == nil && found[groupID].Paired
	})
	c.survive()
	replication.SetRecovering(c.groups[1], 2)

	d[1].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Write && strings.HasSuffix(op.Path, ".seg") {
			return syscall.EIO
		}
		return nil
	})
	for range 3 {
		if err := c.force(); !errors.Is(err, syscall.EIO) {
			t.Fatalf("forcing on a disk that fails: %v", err)
		}
	}
	d[1].Inject(nil)
	wait.For(t, "the forcing", func() bool { return c.force() == nil })
	c.leader(1)
	if next := c.groups[1].Log().Bounds().NextOffset; next < 1_000_000_003 {
		t.Errorf("the log goes on at %d, where lost records may have been", next)
	}
	if leader, _ := c.Host(1).Leader(groupID); leader.Term >= 2<<16 {
		t.Errorf("the term is %d, so enough tries would pass the largest leader epoch", leader.Term)
	}
}

func TestForcingOnAFullDisk(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	c.survive()
	disks[1].free.Store(0)
	if err := c.force(); err != nil {
		t.Fatal(err)
	}
	c.leader(1)
}

// A survivor may have missed all of the earlier recoveries.
func TestEachJumpPassesAllEarlierOnes(t *testing.T) {
	t.Parallel()
	const stale = 7
	reached := int64(stale)
	for earlier := range uint64(11) {
		if next := replication.OffsetAfterLoss(stale, earlier); next < reached+1_000_000_000 {
			t.Fatalf("after %d recoveries a log goes on at %d, and may have been at %d", earlier, next, reached)
		}
		reached = replication.OffsetAfterLoss(reached, earlier)
	}
}

func TestLosingEverythingAgainReusesNoOffset(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.write(1)
	c.converge()
	c.survive()
	loseEverything := func(earlier uint64) int64 {
		c.Stop(1)
		if err := os.RemoveAll(c.dir(1)); err != nil {
			t.Fatal(err)
		}
		c.restart(1)
		if err := c.forceAfter(earlier); err != nil {
			t.Fatal(err)
		}
		c.leader(1)
		return c.groups[1].Log().Bounds().NextOffset
	}
	reached := replication.OffsetAfterLoss(loseEverything(0), 1) // by a recovery in between
	if next := loseEverything(2); next <= reached {
		t.Fatalf("the log goes on at %d, and had been at %d", next, reached)
	}
}

func TestForcingRefusesALogThatHasChanged(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.write(2)
	c.converge()
	for _, index := range []uint64{0, 2} {
		if err := c.Host(1).Force(replication.ForceRequest{Group: groupID, Index: index, LogTerm: 2}); err == nil || !strings.Contains(err.Error(), "has changed") {
			t.Fatalf("forcing at index %d: %v", index, err)
		}
	}
	c.awaitInSync(3)
	c.converge()
}

func TestFencedBrokersStopAndKeepTheirData(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.write(2)
	c.converge()
	c.Isolate(1)
	// The other two go on, and come to have the list with the higher version.
	for _, id := range []int32{2, 3} {
		members := c.Host(id).Members()
		members.Version = 9
		if err := c.Host(id).SetMembers(members); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.Host(1).Fence([]int32{2, 3}); err != nil {
		t.Fatal(err)
	}
	c.restart(1)
	c.Heal()
	for _, id := range []int32{2, 3} {
		var err error
		wait.For(t, "a lost host to stop", func() bool {
			select {
			case err = <-c.Host(id).Failed():
			default:
			}
			return err != nil
		})
		c.Stop(id)
		if again := c.TryRestart(id); !errors.Is(err, replication.ErrFenced) || !errors.Is(again, replication.ErrFenced) {
			t.Fatalf("host %d stopped with %v, and started with %v", id, err, again)
		}
		if _, err := os.Stat(c.dir(id)); err != nil {
			t.Fatal(err)
		}
	}
	if members := c.Host(1).Members(); len(members.Addrs) != 1 {
		t.Fatalf("the survivor has taken the list %+v", members)
	}
}
