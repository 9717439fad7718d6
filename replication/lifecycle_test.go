package replication_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// awaitCommit waits until one of the hosts commits a value, whatever becomes of
// earlier tries.
func (c *cluster) awaitCommit(among ...int32) {
	c.t.Helper()
	wait.For(c.t, "a commit", func() bool {
		_, p, err := c.propose(c.leader(among...))
		if err == nil {
			_, err = p.Committed(shortly(c.t), 0)
		}
		return err == nil
	})
	if held := c.stored(c.leader(among...)); len(held) <= len(c.written) && c.groups[c.leader(among...)].Log().Bounds().FirstOffset == 0 {
		c.t.Fatalf("the leader holds %d values after %d and one more were committed", len(held), len(c.written))
	}
}

func TestHungCandidateDoesNotVetoTheOthers(t *testing.T) {
	t.Parallel()
	c, _ := startOnFaultyDisks(t, 3, 1)
	c.write(5)
	c.converge()
	defer replication.HangVotes(c.Host(2))()
	c.Host(1).Resign(shortly(t))
	c.restart(1)
	c.awaitCommit(1, 3)
}

func TestLeadershipLeavesADiskThatKeepsFailing(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	c.write(5)
	d[1].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Write && strings.HasSuffix(op.Path, "/mark") {
			return syscall.EIO
		}
		return nil
	})
	defer d[1].Inject(nil)
	c.awaitCommit()
}

// Replicas checkpoint at about the same entry, so their syncs can fail together.
func TestFailedSyncsUnderWriteCachingLoseNothing(t *testing.T) {
	t.Parallel()
	for n := 1; n <= 3; n++ {
		t.Run(fmt.Sprint(n, " replicas"), func(t *testing.T) {
			t.Parallel()
			c, d := startOnFaultyDisks(t, n, 1)
			c.config.Settings.WriteCaching = true
			for _, g := range c.groups {
				g.Configure(c.config.Settings)
			}
			c.write(10)
			c.converge()
			failed := map[int32]*log.Log{}
			for id, g := range c.groups {
				var once sync.Once
				d[id].Inject(func(op faultfs.Op) (err error) {
					if isSegmentSync(op) {
						once.Do(func() { err = syscall.EIO })
					}
					return err
				})
				failed[id] = g.Log()
				if err := g.DropHead(3); !errors.Is(err, log.ErrFailed) {
					t.Fatalf("a checkpoint whose sync failed gave %v", err)
				}
			}
			for id, g := range c.groups {
				wait.For(t, "the replica to restart", func() bool { l := g.Log(); return l != nil && l != failed[id] })
			}
			c.awaitCommit()
		})
	}
}

func TestDamagedFollowersLeaveOneAtATime(t *testing.T) {
	t.Parallel()
	c, _ := startOnFaultyDisks(t, 3, 1)
	c.write(10)
	c.converge()
	for _, id := range c.others(1) {
		c.groups[id].ReportDamage(log.ErrDamaged)
	}
	for _, id := range c.others(1) {
		c.awaitReplicatedAgain(id)
	}
}

func TestTwoReplicasThatBothForgetElectNobody(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := startCluster(t, 2, replication.RecordLog)
		c.write(10)
		c.converge()
		c.Stop(1)
		c.Wipe(2)
		if err := os.Remove(filepath.Join(c.Dir(1), "votes.db")); err != nil {
			t.Fatal(err)
		}
		for _, id := range []int32{1, 2, 1} { // what they know of the loss must last
			c.restart(id)
		}
		wait.For(t, "the link", func() bool { return c.Host(1).Alive(2) && c.Host(2).Alive(1) })
		c.expectNoLeader(1, 2)
	})
}

func TestRepairedOneOfTwoLeadsAgain(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, replication.RecordLog)
	c.write(10)
	c.Wipe(1)
	c.restart(1)
	c.awaitLeader(1)
	c.converge()
}

// fallBehindTheHead stops host 3, and drops from the others what it would need.
func (c *cluster) fallBehindTheHead() {
	c.t.Helper()
	c.converge()
	held := c.groups[3].Log().Bounds().NextIndex
	c.Stop(3)
	for range 20 {
		c.write(5)
	}
	for _, id := range c.others(3) {
		wait.For(c.t, "the head to go", func() bool {
			return c.groups[id].DropHead(held+50) == nil && c.groups[id].Log().Bounds().FirstIndex > held
		})
	}
}

func TestPowerCutInTheSwapOfASnapshotKeepsTheVoter(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	c.padding = 8 << 10
	c.write(5)
	c.fallBehindTheHead()
	c.Stop(2)
	d[3].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Rename && op.Path == c.dir(3) {
			d[3].Cut()
			return faultfs.ErrPowerCut
		}
		return nil
	})
	c.restart(3)
	wait.For(t, "the cut", d[3].Off)
	d[3].Inject(nil)
	c.cutPower(d, 3)
	c.converge(1, 3)
}

func TestExpiredSegmentsMakeRoomForASnapshot(t *testing.T) {
	t.Parallel()
	for _, tiered := range []bool{false, true} {
		t.Run(fmt.Sprint("tiered=", tiered), func(t *testing.T) { makeRoomForASnapshot(t, tiered) })
	}
}

func makeRoomForASnapshot(t *testing.T, tiered bool) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	c.padding = 8 << 10
	for range 10 {
		c.write(5)
	}
	c.converge()
	if err := c.groups[3].DropHead(3); err != nil { // for its checkpoint
		t.Fatal(err)
	}
	first, _ := filepath.Glob(c.dir(3) + "/log/*.seg")
	c.fallBehindTheHead()
	d[3].Inject(func(op faultfs.Op) error {
		if _, err := os.Stat(first[0]); err == nil && strings.Contains(op.Path, ".copy/") {
			return syscall.ENOSPC
		}
		return nil
	})
	c.config.Settings.Tiered = tiered
	c.restart(3)
	c.converge()
}

func TestFullFollowerIsNotSparedWhenCommitsNeedIt(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	disks[3].reserved.Store(0)
	disks[3].free.Store(7 << 20)
	wait.For(t, "host 3 to be spared", func() bool {
		c.write(1)
		return len(c.machines[1].serving().InSync()) == 2
	})
	if err := c.groups[2].Close(); err != nil { // its broker stays up
		t.Fatal(err)
	}
	if _, p, err := c.propose(1); err == nil {
		if _, err := p.Committed(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
	}
	c.awaitRefusal()
}
