package replication_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// smallDisk charges every segment write to free. The reserve file takes its
// share too, and gives it back when it shrinks.
type smallDisk struct {
	vfs.FS
	free, reserved atomic.Int64
	quota          atomic.Bool  // free is what a quota allows, of which Free knows nothing
	asked          atomic.Int64 // calls of Free
}

func (d *smallDisk) Free(string) (int64, error) {
	if d.asked.Add(1); d.quota.Load() {
		return plenty, nil
	}
	return d.free.Load(), nil
}

func (d *smallDisk) refusal() error {
	if d.quota.Load() {
		return syscall.EDQUOT
	}
	return syscall.ENOSPC
}

func (d *smallDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	return smallFile{file, d, path}, err
}

type smallFile struct {
	vfs.File
	disk *smallDisk
	path string
}

func (f smallFile) Allocate(pos, length int64) error {
	more := max(0, pos+length-f.disk.reserved.Load())
	if more > f.disk.free.Load() {
		return &fs.PathError{Op: "allocate", Path: f.path, Err: f.disk.refusal()}
	}
	return f.Truncate(f.disk.reserved.Load() + more)
}

func (f smallFile) Truncate(size int64) error {
	if filepath.Base(f.path) == "reserve" {
		f.disk.free.Add(f.disk.reserved.Swap(size) - size)
	}
	return f.File.Truncate(size)
}

func (f smallFile) WritevAt(bufs [][]byte, pos int64) error {
	var size int64
	for _, buf := range bufs {
		size += int64(len(buf))
	}
	if f.disk.free.Load() < size {
		return &fs.PathError{Op: "write", Path: f.path, Err: f.disk.refusal()}
	}
	f.disk.free.Add(-size)
	return f.File.WritevAt(bufs, pos)
}

const plenty = 1 << 30

func startOnSmallDisks(t *testing.T) (*cluster, map[int32]*smallDisk) {
	disks := map[int32]*smallDisk{}
	for id := range int32(3) {
		disks[id+1] = &smallDisk{FS: vfs.OS}
		disks[id+1].free.Store(plenty)
	}
	c := startCluster(t, 3, replication.RecordLog, func(cfg *replication.Config) { cfg.FS = disks[cfg.ID] })
	c.awaitLeader(1)
	c.write(5)
	c.converge()
	c.awaitInSync(3)
	return c, disks
}

func (c *cluster) awaitRefusal() {
	c.t.Helper()
	wait.For(c.t, "a leader that serves, and refuses records for a full disk", func() bool {
		value, p, err := c.propose(c.leader())
		if err == nil {
			_, err = p.Committed(c.t.Context(), 0)
		}
		if err == nil {
			c.written = append(c.written, value)
		}
		return p == nil && errors.Is(err, replication.ErrStorage) && strings.Contains(err.Error(), "full")
	})
}

func (c *cluster) awaitAcceptance() {
	c.t.Helper()
	wait.For(c.t, "a write to be taken", func() bool {
		leader := c.leader()
		_, p, err := c.propose(leader)
		if err == nil {
			_, err = p.Committed(c.t.Context(), 0)
		}
		if err == nil {
			applied := c.machines[leader].applied()
			if len(applied) <= len(c.written) || applied[len(c.written)-1] != c.written[len(c.written)-1] {
				c.t.Fatalf("applied %v after committing %v", applied, c.written)
			}
			c.written = applied
		}
		return err == nil
	})
}

func TestFullDisksRefuseRecordsAndGoOnServing(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	for _, disk := range disks {
		disk.free.Store(0)
	}
	c.awaitRefusal()
	for _, id := range c.IDs() {
		c.restart(id)
	}
	c.awaitRefusal()
	for _, disk := range disks {
		disk.free.Store(plenty)
	}
	c.awaitAcceptance()
	c.converge()
}

func TestOneFullDiskLeavesTheWorkToOthers(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	disks[1].free.Store(4 << 20)
	c.leader(2, 3)
	c.padding = 1 << 20
	c.write(10, 2, 3)
	if free := disks[1].free.Load(); free < 3<<20 {
		t.Errorf("the full disk has only %d bytes left", free)
	}
	disks[1].free.Store(plenty)
	c.converge()
}

func TestFullFollowerDropsWhatItsLeaderHasDropped(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	c.write(10)
	c.converge()
	for _, g := range c.groups {
		if err := g.Log().Roll(); err != nil {
			t.Fatal(err)
		}
	}
	first := c.groups[1].Log().Bounds().FirstIndex
	disks[1].free.Store(1 << 20)
	c.leader(2, 3)
	c.write(10, 2, 3)
	wait.For(t, "the full follower to drop its segment", func() bool {
		leader := c.groups[c.leader(2, 3)]
		_ = leader.DropHead(leader.Log().Bounds().NextIndex - 1) // tried again; the later records stay
		return c.groups[1].Log().Bounds().FirstIndex > first
	})
	disks[1].free.Store(plenty)
	c.converge()
}

func TestQuotaKeepsTheDiskFullUntilItIsRaised(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	for _, disk := range disks {
		disk.quota.Store(true)
		disk.free.Store(100)
	}
	c.padding = 1000
	c.awaitRefusal()
	full := c.IDs()[slices.IndexFunc(c.IDs(), func(id int32) bool { return c.Host(id).DiskFull() })]
	disks[full].free.Store(3 << 20)
	until := disks[full].asked.Load() + 6
	wait.For(t, "the disk to be checked a few times", func() bool {
		if !c.Host(full).DiskFull() {
			t.Fatal("the disk passes for one with room")
		}
		return disks[full].asked.Load() >= until
	})
	for _, disk := range disks {
		disk.free.Store(plenty)
	}
	c.awaitAcceptance()
	wait.For(t, "the disk to have room", func() bool { return !c.Host(full).DiskFull() })
}

func TestCoordinatorsLeaveTheReserveAlone(t *testing.T) {
	t.Parallel()
	disk := &smallDisk{FS: vfs.OS}
	disk.free.Store(plenty)
	c := startCluster(t, 1, replication.StateLog, func(cfg *replication.Config) { cfg.FS = disk })
	disk.free.Store(4 << 20)
	wait.For(t, "a full disk", c.Host(1).DiskFull)
	c.padding = 100 << 10
	c.write(3)
	c.awaitRefusal() // this disk gets nothing back from segments that are dropped
	if held := disk.reserved.Load(); held < 8<<20-64<<10 {
		t.Errorf("the reserve is down to %d bytes", held)
	}
}

// The leader holds a record that no follower has room for, and the command that
// would make room comes after it.
func TestCommandGetsPastRecordsThatDoNotFit(t *testing.T) {
	t.Parallel()
	c, disks := startOnSmallDisks(t)
	for _, id := range c.others(1) {
		disks[id].quota.Store(true) // so that the leader learns of it too late
		disks[id].free.Store(0)
	}
	c.padding = 20 << 20
	if _, p, err := c.propose(1); err != nil || p.Appended(t.Context()) != nil {
		t.Fatalf("the record was not appended: %v", err)
	}
	wait.For(t, "a command to commit", func() bool {
		lead := c.machines[c.leader()].serving()
		if lead == nil {
			return false
		}
		p, err := lead.Propose(log.Entry{Data: make([]byte, valueBytes), Time: -1})
		if err == nil {
			_, err = p.Committed(shortly(t), 0)
		}
		return err == nil
	})
}

func (c *cluster) flipInFirstSegment(id int32) {
	c.t.Helper()
	paths, _ := filepath.Glob(c.dir(id) + "/log/*.seg")
	file, err := os.OpenFile(paths[0], os.O_WRONLY, 0)
	if err == nil {
		_, err = file.WriteAt([]byte{0xff}, 4000)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) awaitReplicatedAgain(id int32) {
	c.t.Helper()
	wait.For(c.t, "the replica to be set aside and re-replicated", func() bool {
		_, err := os.Stat(c.dir(id) + ".damaged")
		segments := c.groups[id].Log()
		return err == nil && segments != nil && segments.Verify(c.t.Context(), nil) == nil
	})
	c.converge()
}

func TestScrubFindsDamageThatNobodyReads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog, func(cfg *replication.Config) { cfg.ScrubPause = 10 * time.Millisecond })
	c.padding = 20 << 10
	for range 10 {
		c.write(1)
	}
	c.converge()
	c.flipInFirstSegment(3)
	c.awaitReplicatedAgain(3)
}

// The leader meets its own damage while it sends a snapshot to another replica. Were it set
// aside at once, the one whole replica would be left without a majority.
func TestDamagedLeaderVotesUntilItCanBeSpared(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, replication.RecordLog)
	c.awaitLeader(1)
	c.padding = 20 << 10
	for range 10 {
		c.write(1)
	}
	c.converge()
	c.Wipe(3)
	c.flipInFirstSegment(1)
	c.restart(3)
	c.awaitReplicatedAgain(1)
}
