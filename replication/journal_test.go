package replication_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// journaledCluster is a cluster whose disks lose all that is not synced.
type journaledCluster struct {
	*cluster
	disks map[int32]*faultfs.FS
}

func startJournaled(t *testing.T, n int, adjust ...func(*replication.Config)) journaledCluster {
	t.Helper()
	disks := map[int32]*faultfs.FS{}
	for id := range int32(n) {
		disks[id+1] = faultfs.New(t.TempDir(), uint64(id))
		disks[id+1].LoseAllUnsynced()
	}
	adjust = append(adjust, func(cfg *replication.Config) { cfg.FS = disks[cfg.ID] })
	c := journaledCluster{startCluster(t, n, replication.RecordLog, adjust...), disks}
	c.writeUntilJournaled(c.IDs()...)
	return c
}

func (c journaledCluster) writeUntilJournaled(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		wait.For(c.t, "the journal to be in use", func() bool { c.write(1, ids...); return replication.Journaled(c.Host(id)) > 0 })
	}
	c.converge(ids...)
}

func (c journaledCluster) cutPower(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		c.disks[id].Cut()
	}
	for _, id := range ids {
		c.Stop(id)
		if err := c.disks[id].Reboot(); err != nil {
			c.t.Fatal(err)
		}
	}
}

func (c journaledCluster) restartAll() {
	c.t.Helper()
	for _, id := range c.IDs() {
		c.restart(id)
	}
}

func (c journaledCluster) onSync(id int32, suffix string, do func() error) {
	c.disks[id].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, suffix) {
			return do()
		}
		return nil
	})
}

func (c journaledCluster) journal(id int32) string { return filepath.Join(c.Dir(id), "journal") }

func TestSmallWritesSurviveAPowerCutWithNoSyncOfTheirSegments(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 3)
	var syncs atomic.Int32
	for _, id := range c.IDs() {
		c.onSync(id, ".seg", func() error { syncs.Add(1); return nil })
	}
	for range 20 {
		c.write(1)
	}
	if n := syncs.Load(); n > 0 {
		t.Errorf("segments were synced %d times", n)
	}
	c.cutPower(c.IDs()...)
	c.restartAll()
	c.write(1)
	c.converge()
}

func TestWritesSurviveAPowerCutAfterTheJournalHasWrapped(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 3, func(cfg *replication.Config) { replication.SetJournalBytes(cfg, 16<<10) })
	c.padding = 900
	for round := range 3 {
		for range 50 + 7*round {
			c.write(1)
		}
		c.cutPower(c.IDs()...)
		c.restartAll()
	}
	c.write(1)
	c.converge()
}

// A deposed leader has entries in its journal that its successor lacks. The power is cut at each
// file operation from the start that replays them, through their truncation, to later writes.
func TestPowerCutAtEveryOperationOfAReplayAndATruncation(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 3)
	old := c.leader()
	others := c.others(old)
	before := c.groups[old].Log().Bounds().NextIndex
	releases := []func(){replication.HangAppends(c.groups[others[0]]), replication.HangAppends(c.groups[others[1]])}
	if _, _, err := c.propose(old); err != nil {
		t.Fatal(err)
	}
	wait.For(t, "the doomed entry to be durable", func() bool { return c.groups[old].Log().Bounds().SyncedIndex > before })
	for _, id := range others {
		c.disks[id].Cut()
	}
	for _, release := range releases {
		release()
	}
	c.cutPower(c.IDs()...)
	for _, id := range others {
		c.restart(id)
	}
	c.write(3, others...)

	for step, finished := 0, false; !finished; step++ {
		disk := c.disks[old]
		disk.CutAfter(step)
		if c.TryRestart(old) == nil {
			cfg := c.config
			c.machines[old] = new(list)
			cfg.Machine, cfg.Bootstrap = c.machines[old], true
			if _, err := c.Host(old).Open(cfg); err != nil && !disk.Off() {
				t.Fatalf("after a cut at operation %d: %v", step-1, err)
			}
			wait.For(t, "the cut, or the old leader to catch up", func() bool {
				finished = len(c.machines[old].applied()) >= len(c.written)
				return finished || disk.Off()
			})
		}
		c.cutPower(old)
	}
	c.restart(old)
	c.write(1)
	c.converge()
	if got, want := c.stored(old), c.stored(others[0]); !maps.Equal(got, want) {
		t.Errorf("the old leader stores %v, and the others %v", got, want)
	}
	if _, err := os.Stat(c.dir(old) + ".damaged"); err == nil {
		t.Error("a power cut passed for damage")
	}
}

// Only the first of the two hosts that hold the last records starts with a third that lacks them.
func TestAHostWithADamagedJournalHelpsElectNobody(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(path string, value string) error{
		"deleted": func(path, _ string) error { return os.Remove(path) },
		"flipped": func(path, value string) error {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			data[bytes.Index(data, []byte(value))] ^= 1
			return os.WriteFile(path, data, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startJournaled(t, 3)
			c.Stop(3)
			for range 5 {
				c.write(1, 1, 2)
			}
			c.cutPower(1, 2)
			if err := harm(c.journal(1), c.written[len(c.written)-4]); err != nil {
				t.Fatal(err)
			}
			for range 2 { // it must not forget that by a restart
				if c.restart(1); !replication.IsUnclean(c.groups[1]) {
					t.Fatal("the replica passes for whole")
				}
			}
			c.restart(3)
			c.restart(2)
			c.write(1)
			c.converge()
			wait.For(t, "the replica to be clean", func() bool { return !replication.IsUnclean(c.groups[1]) })
			c.writeUntilJournaled(c.IDs()...)
		})
	}
}

func TestACleanStopLeavesNoNeedOfTheJournal(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.Stop(1)
	c.cutPower(1)
	if err := os.Remove(c.journal(1)); err != nil {
		t.Fatal(err)
	}
	var logs replication.StoppedLogs
	l, err := logs.Open(filepath.Join(c.dir(1), "log"))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(l.Close(), logs.Close()); err != nil {
		t.Errorf("reading the stopped broker's log: %v", err)
	}
	if c.restart(1); replication.IsUnclean(c.groups[1]) {
		t.Error("the replica is in doubt")
	}
	c.writeUntilJournaled(1)
	c.cutPower(1)
	c.restart(1)
	c.converge()
}

func TestWritesGoOnThroughAFailedSyncOfTheJournal(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.onSync(1, "journal", func() error { return syscall.EIO })
	c.write(1)
	c.write(1)
	c.disks[1].Inject(nil)
	c.writeUntilJournaled(1)
	c.cutPower(1)
	c.restart(1)
	c.converge()
}

func TestAFailedFlushOfAnIdleLogDoesNotHoldTheJournalUp(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	var failed atomic.Bool
	c.onSync(1, ".seg", func() error {
		if failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	failing := c.groups[1].Log()
	replication.FlushGroup(c.groups[1])
	wait.For(t, "the replica to start again", func() bool { l := c.groups[1].Log(); return l != nil && l != failing })
	c.write(1)
	c.cutPower(1)
	c.restart(1)
	if c.converge(); !failed.Load() {
		t.Error("no sync failed")
	}
}

func TestNoJournalIsKeptWhileTheFirstReleaseMayOpenTheFolder(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, replication.RecordLog, func(cfg *replication.Config) { cfg.MaxLevel = formats.Level1 })
	c.write(3)
	c.Stop(1)
	if _, err := os.Stat(filepath.Join(c.Dir(1), "journal")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the journal: %v", err)
	}
}

func TestStoppedLogsIncludeTheJournalAndChangeNothing(t *testing.T) {
	t.Parallel()
	c := startJournaled(t, 1)
	c.write(1)
	c.write(1)
	c.cutPower(1)
	dir := filepath.Join(c.dir(1), "log")
	sizes := func() string {
		names, _ := filepath.Glob(dir + "/*")
		for i, name := range names {
			info, _ := os.Stat(name)
			names[i] = fmt.Sprint(name, info.Size())
		}
		return fmt.Sprint(names)
	}
	before := sizes()
	read := func() (int, error) {
		var logs replication.StoppedLogs
		l, err := logs.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		n := len(valuesOf(t, l))
		return n, errors.Join(l.Close(), logs.Close())
	}
	if n, err := read(); n != len(c.written) || err != nil || sizes() != before {
		t.Errorf("read %d of %d values, with the error %v; the files were %s, and are %s", n, len(c.written), err, before, sizes())
	}
	if err := os.Truncate(c.journal(1), 10); err != nil {
		t.Fatal(err)
	}
	if n, err := read(); n >= len(c.written) || err == nil {
		t.Errorf("with a damaged journal, read %d of %d values, with the error %v", n, len(c.written), err)
	}
	if err := os.Remove(c.journal(1)); err != nil {
		t.Fatal(err)
	}
	if n, err := read(); n >= len(c.written) || err == nil {
		t.Errorf("without the journal, read %d of %d values, with the error %v", n, len(c.written), err)
	}
}
