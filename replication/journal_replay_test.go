package replication_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func (c journaledCluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// startWithoutGroups returns once the start has emptied the journal.
func (c journaledCluster) startWithoutGroups(id int32) {
	c.t.Helper()
	c.Restart(id)
	wait.For(c.t, "the journal to be emptied", func() bool { return replication.JournalTakesRecords(c.Host(id)) })
}

func TestAReplayIsDurableBeforeItsGroupOpens(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(c journaledCluster){
		"in its folder": func(journaledCluster) {},
		"after it made way for a copy that never came": func(c journaledCluster) {
			c.must(errors.Join(os.Rename(c.dir(1), c.dir(1)+".trash"), os.Mkdir(c.dir(1)+".copy", 0o700)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startJournaled(t, 1)
			c.cutPower(1)
			before(c)
			c.startWithoutGroups(1)
			c.cutPower(1)
			c.restart(1)
			c.write(1)
			c.converge()
		})
	}
}

func TestRecordsAreKeptUntilTheirLogCanTakeThem(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.cutPower(1)
	c.disks[1].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Write && strings.HasSuffix(op.Path, ".seg") {
			return syscall.EIO
		}
		return nil
	})
	c.Restart(1)
	c.Stop(1)
	c.cutPower(1)
	c.Restart(1)
	c.disks[1].Inject(nil)
	if c.open(1); len(c.stored(1)) != len(c.written) {
		t.Fatalf("%d of %d values are left", len(c.stored(1)), len(c.written))
	}
	c.writeUntilJournaled(1)
}

// A process is killed between the rename that sets a replica aside and its sync.
func TestAFolderDoesNotComeBackWithoutItsRecords(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.cutPower(1)
	var synced atomic.Bool
	c.disks[1].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.SyncDir && op.Path == filepath.Dir(c.dir(1)) {
			synced.Store(true)
		}
		if op.Kind == faultfs.Write && op.Path == c.journal(1) && !synced.Load() {
			t.Error("the journal was emptied while a power cut could undo the rename")
		}
		return nil
	})
	c.must(c.disks[1].Rename(c.dir(1), c.dir(1)+".damaged"))
	c.startWithoutGroups(1)
}

// A backup takes the segment before a large write, and the journal after a small one that
// follows. The restored log goes on over the position of that record.
func TestARecordAfterAHoleOverwritesNothingLater(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.config.Settings.Limits, c.config.Gap = log.Limits{}, func(log.Entry) []byte { return []byte(gapValue) }
	c.restart(1)
	c.writeUntilJournaled(1)
	copied := c.groups[1].Log().Bounds().Bytes
	for _, c.padding = range []int{200 << 10, 0} {
		c.write(1)
	}
	c.cutPower(1)
	segments, _ := filepath.Glob(c.dir(1) + "/log/*.seg")
	witnesses, _ := filepath.Glob(c.Dir(1) + "/witness.*")
	c.must(os.Truncate(segments[0], copied))
	for _, witness := range witnesses {
		c.must(os.Remove(witness))
	}

	// After the first attempt the journal looks empty, but only in the kernel's cache.
	c.onSync(1, "journal", func() error { return syscall.EIO })
	if first := c.TryRestart(1); first != nil && c.TryRestart(1) != nil {
		c.disks[1].Inject(nil)
		c.Restart(1)
	}
	c.open(1)
	c.padding = 300 << 10
	c.write(1)
	want := c.groups[1].Log().Bounds().NextIndex
	c.cutPower(1)
	c.disks[1].Inject(nil)
	c.restart(1)
	if l := c.groups[1].Log(); l == nil || l.Bounds().NextIndex < want {
		t.Error("the replay has harmed a later entry")
	}
}

// failFlushes leaves the only replica stopped, with records in the journal.
func (c journaledCluster) failFlushes() {
	c.t.Helper()
	c.disks[1].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && strings.HasPrefix(op.Path, c.dir(1)+"/") {
			return syscall.EIO
		}
		return nil
	})
	replication.FlushGroup(c.groups[1])
	wait.For(c.t, "the replica to stop", func() bool { return c.groups[1].Log() == nil })
}

func TestADeletedReplicaHoldsNoRecords(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.failFlushes()
	c.must(c.groups[1].Delete())
	if replication.Journaled(c.Host(1)) > 0 {
		t.Error("its records would hold the journal up for good")
	}
}

func TestADamagedRecordDoesNotOutliveItsReplica(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.write(1)
	data, err := os.ReadFile(c.journal(1))
	c.must(err)
	file, err := os.OpenFile(c.journal(1), os.O_WRONLY, 0)
	c.must(err)
	_, err = file.WriteAt([]byte("x"), int64(bytes.LastIndex(data, []byte(c.written[len(c.written)-1]))))
	c.must(errors.Join(err, file.Close()))
	c.failFlushes()
	wait.For(t, "the damage to be found", func() bool { return replication.IsEmpty(c.groups[1]) })
	c.disks[1].Inject(nil)

	c.must(c.Host(1).Force(replication.ForceRequest{Group: groupID, Lossy: true}))
	if replication.IsEmpty(c.groups[1]) {
		t.Error("the new replica is taken for damaged")
	}
}
