package replication_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// openNumbered makes another group the cluster's only one.
func (c journaledCluster) openNumbered(id replication.GroupID, found bool) error {
	c.config.ID, c.machines[1] = id, new(list)
	cfg := c.config
	cfg.Machine, cfg.Bootstrap = c.machines[1], found
	g, err := c.Host(1).Open(cfg)
	c.groups[1] = g
	return err
}

// expectDurable writes to the open group, and finds that again after a power cut.
func (c journaledCluster) expectDurable() {
	c.t.Helper()
	c.written = nil
	c.write(1)
	c.cutPower(1)
	if c.restart(1); replication.IsEmpty(c.groups[1]) {
		c.t.Fatalf("group %d is lost", c.config.ID)
	}
	c.converge()
}

func TestCrashAtEveryOperationOfABootstrap(t *testing.T) {
	t.Parallel()
	for _, crash := range []string{"power cut", "kill", "kill, and the group moves"} {
		t.Run(crash, func(t *testing.T) {
			t.Parallel()
			disk := faultfs.New(t.TempDir(), 1)
			if crash != "power cut" {
				disk.LoseAllUnsynced()
			}
			c := journaledCluster{newCluster(t, 1, replication.RecordLog, func(cfg *replication.Config) { cfg.FS = disk }), disks{1: disk}}
			for step, finished := 0, false; !finished; step++ {
				id := replication.GroupID(100 + step)
				disk.CutAfter(step)
				finished = c.openNumbered(id, true) == nil
				disk.Cut()
				if c.Stop(1); crash == "power cut" {
					c.must(disk.Reboot())
				} else {
					disk.Kill()
				}
				c.Restart(1)
				found := crash != "kill, and the group moves"
				if c.must(c.openNumbered(id, found)); found || !replication.IsEmpty(c.groups[1]) {
					c.expectDurable()
				}
			}
		})
	}
}

// volumeFS gives a disk a sync of all its files. With fails, the first of those fails, and
// the later ones succeed without the pages that it has dropped.
type volumeFS struct {
	vfs.FS
	dir   string
	fails bool
	syncs int
}

func (v *volumeFS) OpenVolume(dir string) (vfs.Volume, error) {
	v.dir = dir
	return v, nil
}

func (*volumeFS) Close() error { return nil }

func (v *volumeFS) Sync() error {
	switch v.syncs++; {
	case v.fails && v.syncs == 1:
		return syscall.EIO
	case v.fails:
		return nil
	}
	return filepath.WalkDir(v.dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			err = v.SyncDir(path)
		default:
			err = vfs.SyncFile(v.FS, path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func TestManyNewReplicasShareASyncOfTheVolumeUntilOneFails(t *testing.T) {
	t.Parallel()
	const rounds, each = 2, 4
	for fails, wantSyncs := range map[bool]int{false: rounds, true: 1} {
		t.Run(fmt.Sprint("fails=", fails), func(t *testing.T) {
			t.Parallel()
			disk := faultfs.New(t.TempDir(), 1)
			disk.LoseAllUnsynced()
			volume := &volumeFS{FS: disk, fails: fails}
			c := journaledCluster{newCluster(t, 1, replication.RecordLog, func(cfg *replication.Config) { cfg.FS = volume }), disks{1: disk}}
			var ids []replication.GroupID
			for range rounds {
				waiting, release := replication.HoldBootstraps(c.Host(1))
				var opens sync.WaitGroup
				for range each {
					cfg, machine := c.config, new(list)
					cfg.ID, cfg.Machine, cfg.Bootstrap = replication.GroupID(100+len(ids)), machine, true
					ids = append(ids, cfg.ID)
					opens.Go(func() {
						if _, err := c.Host(1).Open(cfg); err != nil {
							t.Error(err)
						}
					})
				}
				wait.For(t, "all to be written", func() bool { return waiting() == each })
				release()
				opens.Wait()
			}
			c.cutPower(1)
			c.Restart(1)
			for _, id := range ids {
				if c.must(c.openNumbered(id, false)); replication.IsEmpty(c.groups[1]) {
					t.Errorf("group %d is lost", id)
				}
			}
			if volume.syncs != wantSyncs {
				t.Errorf("the volume was synced %d times, want %d", volume.syncs, wantSyncs)
			}
		})
	}
}
