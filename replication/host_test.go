package replication_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestFolderIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	refused := func(cfg replication.Config, want string) {
		t.Helper()
		if _, err := replication.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	host, err := replication.Start(t.Context(), replication.Config{ID: 1, Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	refused(replication.Config{ID: 1, Dir: dir}, "in use by another process")
	if err := host.Close(); err != nil {
		t.Fatal(err)
	}
	refused(replication.Config{ID: 2, Dir: dir}, "belongs to broker 1")
	if err := os.Remove(dir + "/votes.db"); err != nil {
		t.Fatal(err)
	}
	refused(replication.Config{ID: 2, Dir: dir}, "belongs to broker 1")

	c := hosttest.Start(t, 3)
	c.Stop(1)
	refused(replication.Config{ID: 1, Dir: c.Dir(1)}, "belongs to another cluster")
}

// A start that fails can leave a folder behind whose name is not synced.
func TestADataFolderFromAFailedStartSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	for i := range int32(40) {
		failing := i % 4
		disk := faultfs.New(t.TempDir(), uint64(i)) // the seed decides which unsynced names are lost
		disk.LoseAllUnsynced()
		cfg := replication.Config{ID: 1, Dir: filepath.Join(t.TempDir(), "lib", "data"), FS: disk}
		folder := func() string {
			host, err := replication.Start(t.Context(), cfg)
			if err != nil {
				return ""
			}
			defer host.Close()
			return host.Folder()
		}
		var syncs atomic.Int32
		disk.Inject(func(op faultfs.Op) error {
			if op.Kind == faultfs.SyncDir && syncs.Add(1) > failing {
				return syscall.EIO
			}
			return nil
		})
		folder()
		disk.Inject(func(faultfs.Op) error { return nil })
		before := folder()
		disk.Cut()
		if err := disk.Reboot(); err != nil {
			t.Fatal(err)
		}
		if after := folder(); before == "" || after != before {
			t.Errorf("with sync %d failing, the folder %q became %q", failing+1, before, after)
		}
	}
}

func TestFolderOfAnotherClusterFailsOnlyItsBroker(t *testing.T) {
	t.Parallel()
	ours, theirs := hosttest.Start(t, 3), hosttest.Start(t, 3)
	ours.Wipe(2)
	theirs.Stop(2)
	if err := os.Rename(theirs.Dir(2), ours.Dir(2)); err != nil {
		t.Fatal(err)
	}
	if err := <-ours.Restart(2).Failed(); !strings.Contains(err.Error(), "another cluster") {
		t.Errorf("got %v", err)
	}
	if len(ours.Host(1).Failed()) > 0 || ours.Host(1).Alive(2) {
		t.Error("the stranger was let in, or took a peer with it")
	}
}

func TestWipedFounderRejoinsTheSameCluster(t *testing.T) {
	t.Parallel()
	c := hosttest.Start(t, 3)
	cluster := c.Host(1).ClusterID()
	c.Wipe(1)
	host := c.Restart(1)
	if host.ClusterID() != cluster || host.Founders()[1] == host.Folder() {
		t.Errorf("cluster %s became %s, with founders %v and folder %s", cluster, host.ClusterID(), host.Founders(), host.Folder())
	}
}

func TestServices(t *testing.T) {
	t.Parallel()
	c := hosttest.Start(t, 2)
	c.Host(2).Handle("echo", func(_ context.Context, from int32, request []byte) ([]byte, error) {
		return append(request, '0'+byte(from)), nil
	})
	wait.For(t, "the link", func() bool { return c.Host(1).Alive(2) })
	for from, want := range map[int32]string{1: "a\x00b1", 2: "a\x00b2"} {
		if reply, err := c.Host(from).Call(t.Context(), 2, "echo", []byte("a\x00b")); err != nil || string(reply) != want {
			t.Errorf("got %q, %v", reply, err)
		}
	}
	if _, err := c.Host(1).Call(t.Context(), 2, "other", nil); err == nil {
		t.Error("an unknown service answered")
	}
	c.Stop(2)
	wait.For(t, "the failure", func() bool { return !c.Host(1).Alive(2) })
	if _, err := c.Host(1).Call(t.Context(), 2, "echo", nil); !errors.Is(err, replication.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestPruneAndDelete(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, replication.RecordLog)
	logs := func() int {
		dirs, err := replication.LogDirs(c.Dir(1))
		if err != nil {
			t.Fatal(err)
		}
		return len(dirs)
	}
	prune := func(keep bool, want int) {
		t.Helper()
		if err := c.Host(1).Prune(func(replication.GroupID) bool { return keep }); err != nil || logs() != want {
			t.Fatalf("%d logs are left, want %d: %v", logs(), want, err)
		}
	}
	prune(false, 1) // it is open
	c.Restart(1)
	prune(true, 1)
	prune(false, 0)
	c.open(1)
	if err := c.groups[1].Delete(); err != nil || logs() != 0 {
		t.Fatalf("%d logs are left: %v", logs(), err)
	}
}
