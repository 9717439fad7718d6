package log

import (
	"context"
	"math"
	"testing"
)

func TestUnsyncedLogsKeepToTheDescriptors(t *testing.T) {
	t.Parallel()
	const limit = 3
	cache := newFileCache(limit)
	var logs []*fixture
	for range 4 * limit {
		f := newFixture(t)
		f.cfg.cache = cache
		f.reopen()
		f.add(2, 10)
		if logs = append(logs, f); cache.files.open > limit {
			t.Fatalf("%d descriptors are open", cache.files.open)
		}
	}
	for _, f := range logs {
		must(t, f.Sync(all))
		f.disk.LoseAllUnsynced()
		f.disk.Cut()
		_ = f.Close()
		must(t, f.disk.Reboot())
		f.reopen()
		f.expect(1, 3)
	}
}

func TestLogLargerThanTheAddressSpace(t *testing.T) {
	t.Parallel()
	const maxBytes = 2 << 20
	f := newFixture(t)
	f.cfg.cache.mappings.maxBytes = maxBytes
	f.addSegments(1, 30, 100<<10)
	f.addSegments(1, 2, windowBytes+1)
	f.addSegments(20, 2, 70<<10)
	f.add(30, 100<<10)
	f.reopen()
	f.expect(1, 103)
	must(t, f.Verify(context.Background(), nil))

	views := make([]View, 102)
	for i := range views {
		must(t, f.ReadIndex(&views[i], uint64(i+1), all, math.MaxInt))
		defer views[i].Release()
		if size := len(views[i].handle.data); size > 2*windowBytes {
			t.Fatalf("a read of entry %d mapped %d bytes", i+1, size)
		}
	}
	for i := range views {
		for n, e := range views[i].Entries {
			if !sameEntry(e, testEntry(uint64(i+1+n), len(e.Data))) {
				t.Fatalf("the view from %d has a wrong entry", i+1)
			}
		}
	}
	if mapped := f.cfg.cache.mappings.mapped.Load(); mapped > maxBytes {
		t.Errorf("%d bytes stay mapped", mapped)
	}
	must(t, f.DropTail(90))
	f.expect(1, 90)
	must(t, f.Rewrite(context.Background(), 0, all, keepEven))
	must(t, f.Verify(context.Background(), nil))
}

func TestOpenLogOutlivesItsIndexes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(2, 1000, 10)
	f.add(1000, 10)
	must(t, f.Sync(all))
	f.expect(1, 3001)
	f.disk.SetFull(true)
	if freed := Shed(f.cfg, math.MaxInt64); freed < 3*blockBytes {
		t.Fatalf("freed %d bytes", freed)
	}
	f.expect(1, 3001)
	f.disk.SetFull(false)
	f.add(1000, 10)
	f.reopen()
	f.expect(1, 4001)
}
