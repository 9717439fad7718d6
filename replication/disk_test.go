package replication_test

import (
	"errors"
	"fmt"
	"slices"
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

type disks map[int32]*faultfs.FS

func startOnFaultyDisks(t *testing.T, n int, seed uint64) (*cluster, disks) {
	d := disks{}
	for id := range int32(n) {
		d[id+1] = faultfs.New(t.TempDir(), seed+uint64(id))
	}
	c := startCluster(t, n, replication.RecordLog, func(cfg *replication.Config) { cfg.FS = d[cfg.ID] })
	c.awaitLeader(1)
	c.awaitInSync(n)
	return c, d
}

func isSegmentSync(op faultfs.Op) bool {
	return op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".seg")
}

// hangSyncs makes a disk's syncs of entries hang until release is called.
func hangSyncs(t *testing.T, disk *faultfs.FS) (release func()) {
	hung := make(chan struct{})
	disk.Inject(func(op faultfs.Op) error {
		if isSegmentSync(op) || op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, "journal") {
			<-hung
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(hung) })
	t.Cleanup(release)
	return release
}

func (c *cluster) cutPower(d disks, ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		d[id].Cut()
	}
	for _, id := range ids {
		c.Stop(id)
		if err := d[id].Reboot(); err != nil {
			c.t.Fatal(err)
		}
	}
	for _, id := range ids {
		c.restart(id)
	}
}

func TestPowerCutOnAllKeepsWhatWasCommitted(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 3} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			c, d := startOnFaultyDisks(t, n, 1)
			c.padding = 3000
			for range 5 {
				c.write(20)
				c.cutPower(d, c.IDs()...)
				c.converge()
			}
		})
	}
}

func TestNothingCommitsBeforeTheLeaderHasSynced(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c, d := startOnFaultyDisks(t, 3, 1)
		c.Stop(3)
		release := hangSyncs(t, d[1])
		before := c.groups[2].Log().Bounds().NextOffset
		_, p, err := c.propose(1)
		if err != nil {
			t.Fatal(err)
		}
		if err := p.Appended(t.Context()); err != nil {
			t.Fatal(err)
		}
		wait.For(t, "the follower to sync, beside the leader", func() bool {
			bounds := c.groups[2].Log().Bounds()
			return bounds.NextOffset > before && bounds.SyncedIndex == bounds.NextIndex
		})
		if _, err := p.Committed(shortly(t), 0); !errors.Is(err, replication.ErrUnknown) {
			t.Fatalf("one synced copy of three gave %v", err)
		}
		release()
		if _, err := p.Committed(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
	})
}

func TestNothingCommitsBeforeAFollowerHasSynced(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c, d := startOnFaultyDisks(t, 3, 1)
		release := hangSyncs(t, d[2])
		hangSyncs(t, d[3])
		_, p, err := c.propose(1)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Committed(shortly(t), 0); !errors.Is(err, replication.ErrUnknown) {
			t.Fatalf("one synced copy of three gave %v", err)
		}
		release()
		if _, err := p.Committed(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
	})
}

func TestWriteCachingCommitsWithoutSyncs(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	c.write(1) // after the election's entries, which are always synced
	c.converge()
	for _, id := range c.IDs() {
		wait.For(t, "a sync", func() bool { b := c.groups[id].Log().Bounds(); return b.SyncedIndex == b.NextIndex })
		c.groups[id].Configure(replication.Settings{WriteCaching: true})
		hangSyncs(t, d[id])
	}
	c.write(10)
	c.converge()
}

func TestLeadershipLeavesAHungDisk(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	release := hangSyncs(t, d[1])
	value, p, err := c.propose(1)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := p.Committed(t.Context(), 0); !errors.Is(err, replication.ErrUnknown) {
		t.Fatalf("a write on a hung disk gave %v", err)
	}
	c.written = append(c.written, value) // both followers hold it
	c.write(5, 2, 3)
	release()
	c.converge()
}

func TestFailedSyncIsNotAcknowledgedOrTrustedLater(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	c.padding = 200 << 10 // too much for the journal
	c.write(3)
	c.converge()
	failed := c.groups[1].Log()
	var once sync.Once
	d[1].Inject(func(op faultfs.Op) (err error) {
		if isSegmentSync(op) {
			once.Do(func() { err = syscall.EIO })
		}
		return err
	})
	value, p, err := c.propose(1)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := p.Committed(t.Context(), 0); !errors.Is(err, replication.ErrUnknown) {
		t.Fatalf("a write whose sync failed gave %v", err)
	}
	if slices.Contains(c.machines[c.leader()].applied(), value) {
		c.written = append(c.written, value)
	}
	wait.For(t, "the replica to restart", func() bool { l := c.groups[1].Log(); return l != nil && l != failed })
	c.write(3)
	c.converge()

	// Had it kept the page cache's copy, the power cut would leave a hole.
	c.Stop(2)
	c.cutPower(d, 1)
	if c.groups[1].Log() == nil {
		t.Fatal("the replica is damaged")
	}
	c.write(1)
	c.converge(1, 3)
}

func TestDamageDuringAnApplyReachesNoState(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, replication.StateLog)
	m := c.machines[1]
	m.mu.Lock()
	m.beforeApply = func(e log.Entry) { c.FlipBit(1, e.Data, 0) }
	m.mu.Unlock()
	c.write(1)
	c.converge()
}
