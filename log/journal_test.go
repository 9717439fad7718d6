package log

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// openJournal reads the journal as a new process would.
func (h *harness) openJournal() error {
	j, err := journal.Open(journal.Config{
		FS: h.disk, Path: filepath.Join(filepath.Dir(h.cfg.Dir), "journal"),
		Flush: func(uint64) {}, Scarce: func() bool { return false },
		Logger: slog.New(slog.NewTextHandler(&h.complaint, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	if err != nil {
		return err
	}
	h.journal, h.cfg.Journal, h.stopJournal = j, j.Stream(1), func() {}
	if h.journaled && j.Damage() != nil {
		h.t.Fatalf("a crash passes for damage: %v", j.Damage())
	}
	return nil
}

// runJournal returns once the journal takes records, or has failed.
func (h *harness) runJournal() {
	probe := h.journal.Stream(2)
	probe.Release()
	h.complaint.Store(false)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.journal.Run(ctx) })
	h.stopJournal = func() { cancel(); running.Wait() }
	defer probe.Release()
	for !probe.Write(nil) {
		if h.complaint.Load() || h.disk.Off() {
			h.stopJournal()
			return
		}
		time.Sleep(50 * time.Microsecond)
	}
	h.journaled = true
}

// complaint is set by any line of a log.
type complaint struct{ atomic.Bool }

func (c *complaint) Write(line []byte) (int, error) {
	c.Store(true)
	return len(line), nil
}

func (h *harness) persist(index uint64) error {
	after := h.model
	after.durable = max(after.durable, min(index, h.log.Bounds().NextIndex-1)+1)
	return h.attempt(func() error { return h.log.Persist(index) }, after)
}

func startHarness(t *testing.T) *harness {
	h := newHarness(t, t.TempDir(), t.TempDir(), 1, Limits{}, 0)
	h.disk.LoseAllUnsynced()
	must(t, h.open())
	t.Cleanup(h.stop)
	return h
}

func (h *harness) onSync(suffix string, do func() error) {
	h.disk.Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, suffix) {
			return do()
		}
		return nil
	})
}

func TestPersistSyncsTheSegmentOnlyForManyBytes(t *testing.T) {
	t.Parallel()
	h := startHarness(t)
	var syncs atomic.Int32
	for size, want := range map[int]int32{100: 0, 32<<10 - headerBytes: 0, 1 << 20: 1} {
		syncs.Store(0)
		h.onSync(dataSuffix, func() error { syncs.Add(1); return nil })
		must(t, h.add(1, size))
		must(t, h.persist(all))
		if got, journaled := syncs.Load(), len(h.journal.Streams()); got != want || journaled != int(1-want) {
			t.Errorf("%d bytes took %d syncs of the segment, and left %d streams in the journal", size, got, journaled)
		}
		h.check()
		h.powerCut()
	}
}

func TestAFailedJournalLeavesTheSyncToTheLog(t *testing.T) {
	t.Parallel()
	h := startHarness(t)
	must(t, h.add(1, 100))
	must(t, h.persist(all))
	h.onSync("journal", func() error { return syscall.EIO })
	must(t, h.add(1, 100))
	must(t, h.persist(all))
	h.disk.Inject(nil)
	h.powerCut()
}

func TestTheJournalRestoresWhatAFailedSyncHasLost(t *testing.T) {
	t.Parallel()
	h := startHarness(t)
	must(t, h.add(3, 100))
	must(t, h.persist(all))
	h.onSync(dataSuffix, func() error { return syscall.EIO })
	wantError(t, h.log.Sync(all), ErrFailed)
	h.disk.Inject(nil)
	flipBit(t, h.log.path(fileName(firstID, dataSuffix)), headerBytes) // the kernel has dropped the page
	_ = h.log.Close()
	must(t, h.open())
	h.adopt()
	h.powerCut()
}

func TestPersistCopiesNoDamageToTheJournal(t *testing.T) {
	t.Parallel()
	h := startHarness(t)
	must(t, h.add(1, 100))
	flipBit(t, h.log.path(fileName(firstID, dataSuffix)), headerBytes)
	wantError(t, h.log.Persist(all), ErrFailed)
	wantError(t, h.log.Sync(all), ErrFailed)
	if err := h.log.Persist(all); errors.Is(err, ErrDamaged) {
		t.Errorf("what was synced is whole, and the error is: %v", err)
	}
}

func TestReplayLeavesAnotherLogInTheSameFolderAlone(t *testing.T) {
	t.Parallel()
	h := startHarness(t)
	must(t, h.add(3, 100))
	must(t, h.persist(all))
	must(t, h.log.Close())
	must(t, h.disk.RemoveAll(h.cfg.Dir))
	h.log, h.model = nil, model{first: 5, durable: 5}
	must(t, h.open())
	must(t, h.add(1, 70))
	must(t, h.sync(all))
	h.powerCut()
}

func TestPersistAddsNoSyncToThatOfAnAppend(t *testing.T) {
	t.Parallel()
	h := startHarness(t)
	for h.cfg.cache.unsynced.TryAcquire(1) { // other logs have unsynced entries
	}
	var syncs atomic.Int32
	h.onSync("", func() error { syncs.Add(1); return nil })
	must(t, h.add(1, 100))
	must(t, h.persist(all))
	if n := syncs.Load(); n != 1 {
		t.Errorf("an entry took %d syncs", n)
	}
	h.powerCut()
}
