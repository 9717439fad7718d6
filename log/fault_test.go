package log

import (
	"context"
	"errors"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

func syncsData(op faultfs.Op) bool {
	return op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, dataSuffix)
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(2, 3, 100)
	f.add(3, 100)
	bounds, files := f.Bounds(), f.files()

	f.disk.SetFull(true)
	wantError(t, f.tryAdd(50, 100), syscall.ENOSPC)
	if f.Bounds() != bounds || !maps.Equal(files, f.files()) {
		t.Fatal("a refused append left a trace")
	}
	wantError(t, f.Roll(), syscall.ENOSPC)
	wantError(t, f.DropTail(8), syscall.ENOSPC)
	wantError(t, f.Rewrite(context.Background(), 0, all, keepEven), syscall.ENOSPC)
	if got := f.files(); len(got) != len(files) {
		t.Fatalf("%d files became %d", len(files), len(got))
	}
	f.expect(1, 10)

	must(t, f.disk.Reboot())
	f.reopen()
	f.expect(1, 10)
	must(t, f.DropHead(4))
	_, err := os.Stat(f.dataPath(1))
	wantError(t, err, os.ErrNotExist)

	f.disk.SetFull(false)
	f.add(1, 100)
	f.reopen()
	f.expect(4, 11)
}

func TestRefusedEntriesStayRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for range 20 {
		f.disk.SetFull(true)
		wantError(t, f.tryAdd(50, 100), syscall.ENOSPC)
		f.disk.SetFull(false)
		must(t, f.disk.Reboot())
		f.reopen()
		f.expect(1, 1)
	}
}

func TestFailedSyncStopsWrites(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(1, 1, 1000)
	f.add(2, 1000)
	f.disk.Inject(func(op faultfs.Op) error {
		if syncsData(op) {
			return syscall.EIO
		}
		return nil
	})
	wantError(t, f.Sync(all), syscall.EIO)
	f.disk.Inject(nil)

	for _, err := range []error{
		f.Sync(all), f.tryAdd(1, 1), f.Roll(), f.DropTail(1), f.DropHead(2), f.Rewrite(context.Background(), 0, all, keepAll),
	} {
		wantError(t, err, ErrFailed)
	}
	must(t, f.Sync(1))
	if got := f.Bounds().SyncedIndex; got != 2 {
		t.Errorf("synced index %d, want 2", got)
	}
	f.expect(1, 4)
	wantError(t, f.Close(), ErrFailed)

	// The entries are readable but not on the disk. If Open keeps them, it must put them there.
	f.reopen()
	must(t, f.disk.Reboot())
	f.reopen()
	f.expect(1, 4)
}

func TestErrorAtEveryOperation(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	for step, finished := 0, false; !finished; step++ {
		h := newHarness(atStep{t, step}, t.TempDir(), scratch, uint64(step), Limits{SegmentBytes: 6000}, 0)
		var done atomic.Int64
		h.disk.Inject(func(op faultfs.Op) error {
			if op.Kind == faultfs.Read {
				return nil
			}
			if done.Add(1) == int64(step)+1 {
				return syscall.ENOSPC
			}
			return nil
		})
		err := history(h)
		finished = done.Load() <= int64(step)
		if err != nil {
			wantError(h.t, err, syscall.ENOSPC)
		}
		h.disk.Inject(nil)
		if h.log != nil && h.log.writable() == nil {
			must(h.t, h.log.Sync(all))
			h.adopt()
			must(h.t, h.add(1, 700))
			must(h.t, h.roll())
		}
		h.powerCut()
		h.stop()
		must(t, h.disk.Reboot())
	}
}

func TestSyncsAreSharedAndBlockNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var syncs atomic.Int32
	entered, proceed := make(chan struct{}), make(chan struct{})
	f.disk.Inject(func(op faultfs.Op) error {
		if (op.Kind == faultfs.Sync || op.Kind == faultfs.SyncDir) && syncs.Add(1) == 1 {
			close(entered)
			<-proceed
		}
		return nil
	})

	var callers sync.WaitGroup
	errs := make([]error, 10)
	for i := range errs {
		f.add(1, 100)
		callers.Go(func() { errs[i] = f.Sync(uint64(i + 1)) })
		<-entered
	}
	f.expect(1, 11)
	if got := f.Bounds().SyncedIndex; got != 1 {
		t.Errorf("synced index %d while the sync hangs", got)
	}
	close(proceed)
	callers.Wait()
	must(t, errors.Join(errs...))
	must(t, f.Sync(all))
	if got := syncs.Load(); got != 2 {
		t.Errorf("%d syncs, want one for the first caller and one for all the others", got)
	}
}
