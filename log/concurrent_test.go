package log

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

func TestReadersRaceWithChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.cache, f.cfg.Limits = newFileCache(2), Limits{SegmentBytes: 16 << 10}
	f.reopen()

	var group errgroup.Group
	untilClosed := func(step func() error) {
		group.Go(func() error {
			for {
				if err := step(); errors.Is(err, ErrClosed) {
					return nil
				} else if err != nil && !errors.Is(err, errSegmentsDropped) {
					return err
				}
				runtime.Gosched()
			}
		})
	}
	for seed := range uint64(2) {
		random := rand.New(rand.NewPCG(seed, 0))
		untilClosed(func() error {
			var v View
			defer v.Release()
			before := f.Bounds()
			from := before.FirstIndex + random.Uint64N(before.NextIndex-before.FirstIndex+1)
			if err := f.ReadIndex(&v, from, all, 4000); err != nil {
				return err
			}
			runtime.Gosched()
			for _, e := range v.Entries {
				if e.Index < from || !sameEntry(e, testEntry(e.Index, 50)) {
					return fmt.Errorf("a read from %d gave a wrong entry %d", from, e.Index)
				}
			}
			return nil
		})
	}
	untilClosed(func() error { return f.Sync(all) })
	untilClosed(func() error { return f.Verify(context.Background(), nil) })
	untilClosed(func() error { return f.Rewrite(context.Background(), 0, all, keepEven) })

	for round := 1; round <= 150; round++ {
		f.add(40, 50)
		switch next := f.Bounds().NextIndex; {
		case round%7 == 0:
			must(t, f.DropTail(next-5))
		case round%11 == 0:
			must(t, f.DropHead(next-200))
		}
		runtime.Gosched()
	}
	must(t, f.Close())
	must(t, group.Wait())
	if open := f.cfg.cache.files.open + f.cfg.cache.mappings.open; open != 0 {
		t.Errorf("%d files are still open", open)
	}
	f.reopen()
	must(t, f.Verify(context.Background(), nil))
}

func TestViewOutlivesEverything(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.add(10, 8<<10)
	var v View
	must(t, f.ReadIndex(&v, 1, all, math.MaxInt))
	defer v.Release()

	for _, change := range []func() error{
		func() error { return f.DropTail(3) },
		func() error { return f.tryAdd(3, 10) },
		func() error { f.reopen(); return nil },
		func() error { return f.Rewrite(context.Background(), 0, all, keepEven) },
		func() error { return f.DropHead(all) },
		func() error { return f.Close() },
	} {
		must(t, change())
		for i := range 10 {
			if !sameEntry(v.Entries[i], testEntry(uint64(i+1), 8<<10)) {
				t.Fatalf("entry %d changed under its view", i+1)
			}
		}
	}
}

func TestRewriteYieldsToDrops(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		drop        func(*fixture) error
		first, next uint64
	}{
		"head": {func(f *fixture) error { return f.DropHead(4) }, 4, 7},
		"tail": {func(f *fixture) error { return f.DropTail(6) }, 1, 6},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.addSegments(2, 3, 10)
			wantError(t, f.Rewrite(context.Background(), 0, all, func(e Entry) ([]byte, bool, error) {
				if e.Index == 5 {
					return nil, false, test.drop(f)
				}
				return nil, false, nil
			}), errSegmentsDropped)
			f.reopen()
			f.expect(test.first, test.next)
		})
	}
}

// countingFS counts open descriptors.
type countingFS struct {
	vfs.FS
	open atomic.Int32
}

type countedFile struct {
	vfs.File
	fs *countingFS
}

func (c *countingFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := c.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	return countedFile{f, c}, nil
}

func (f countedFile) Close() error {
	f.fs.open.Add(-1)
	return f.File.Close()
}

func TestCacheCapsOpenFiles(t *testing.T) {
	t.Parallel()
	const limit = 4
	cache := newFileCache(limit)
	var logs []*fixture
	var disks []*countingFS
	check := func(want int) {
		t.Helper()
		descriptors := 0
		for _, disk := range disks {
			descriptors += int(disk.open.Load())
		}
		if descriptors > min(want, limit) || cache.mappings.open > want {
			t.Fatalf("%d descriptors and %d handles, want at most %d", descriptors, cache.mappings.open, want)
		}
	}
	for range 3 {
		f := newFixture(t)
		disk := &countingFS{FS: f.disk}
		f.cfg.FS, f.cfg.cache = disk, cache
		f.reopen()
		logs, disks = append(logs, f), append(disks, disk)
		f.addSegments(10, 40, 10)
		f.expect(1, 401)
		check(limit)
	}

	views := make([]View, 10)
	for i := range views {
		must(t, logs[0].ReadIndex(&views[i], uint64(1+40*i), all, 0))
	}
	check(len(views))
	for i := range views {
		views[i].Release()
	}
	check(limit)
	for _, f := range logs {
		must(t, f.Close())
	}
	check(0)
}
