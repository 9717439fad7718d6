package log

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"strings"
	"testing"
)

func TestEveryFlippedBitIsFound(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(1, 2, 10)
	f.add(2, 10)
	must(t, f.Close())
	files := f.files()

	for _, name := range []string{manifestName, fileName(1, dataSuffix), fileName(2, dataSuffix)} {
		for position := range int64(len(files[name])) {
			flipBit(t, f.path(name), position)
			l, err := Open(f.cfg)
			if name == fileName(1, dataSuffix) { // sealed, so Open does not read it
				must(t, err)
				wantError(t, l.Verify(context.Background(), nil), ErrDamaged)
				wantError(t, l.Rewrite(context.Background(), 0, all, keepEven), ErrDamaged)
				_, err = readAll(l)
				must(t, l.Close())
			}
			if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
				t.Fatalf("a flip at %d of %s gave %v", position, name, err)
			}
			flipBit(t, f.path(name), position)
		}
	}
	if !maps.Equal(files, f.files()) {
		t.Error("the damaged log was changed")
	}
}

func TestRewriteHidesNoFlipThatFollowsItsCheck(t *testing.T) {
	t.Parallel()
	for _, kept := range []bool{true, false} {
		f := newFixture(t)
		f.addSegments(1, 1, 10)
		f.add(1, 10)
		wantError(t, f.Rewrite(context.Background(), 0, all, func(e Entry) ([]byte, bool, error) {
			flipBit(t, f.dataPath(1), headerBytes)
			return e.Data[:5], kept, nil
		}), ErrDamaged)
	}
}

func TestACopyOutlastsDamageToItsFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(1, 3, 5000)
	f.add(1, 10)
	view := View{Copy: true}
	defer view.Release()
	must(t, f.ReadIndex(&view, 1, 4, 1<<20))
	flipBit(t, f.dataPath(1), headerBytes)
	wantError(t, f.ReadIndex(&View{Copy: true}, 1, 4, 1<<20), ErrDamaged)
	must(t, os.Truncate(f.dataPath(1), 0))
	wantError(t, f.ReadIndex(&View{Copy: true}, 1, 4, 1<<20), ErrDamaged)
	for i := range uint64(3) {
		if !sameEntry(view.Entries[i], testEntry(i+1, 5000)) {
			t.Errorf("the copy of entry %d changed", i+1)
		}
	}
}

func TestOpenFindsLostFiles(t *testing.T) {
	t.Parallel()
	cutTo := func(size int64) func(string) error {
		return func(path string) error { return os.Truncate(path, size) }
	}
	harms := map[string]func(string) error{
		"missing": os.Remove, "emptied": cutTo(0), "cut in a header": cutTo(20), "cut between entries": cutTo(headerBytes + 10),
	}
	for _, name := range []string{manifestName, markName, fileName(1, dataSuffix), fileName(2, dataSuffix), fileName(3, dataSuffix)} {
		for what, harm := range harms {
			if name == markName && what == "cut between entries" {
				continue // that leaves one of its two copies
			}
			t.Run(name+" "+what, func(t *testing.T) {
				f := newFixture(t)
				f.addSegments(2, 2, 10)
				f.add(2, 10)
				must(t, f.Sync(all))
				f.disk.Cut() // so that only Sync has vouched for the tail
				_ = f.Close()
				f.disk.Kill()

				must(t, harm(f.path(name)))
				files := f.files()
				_, err := Open(f.cfg)
				wantError(t, err, ErrDamaged)
				if errors.Is(err, fs.ErrNotExist) {
					t.Errorf("%v passes for a log that never was", err)
				}
				_, err = Create(f.cfg, 1, 0)
				wantError(t, err, fs.ErrExist)
				if !maps.Equal(files, f.files()) {
					t.Error("the damaged log was changed")
				}
			})
		}
	}
}

func TestOldManifestIsDamage(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	old := f.files()[manifestName]
	f.addSegments(2, 1, 10)
	must(t, f.Close())
	must(t, os.WriteFile(f.path(manifestName), []byte(old), 0o600))
	_, err := Open(f.cfg)
	wantError(t, err, ErrDamaged)
}

func TestAnotherLogsSegmentIsDamage(t *testing.T) {
	t.Parallel()
	f, other := newFixture(t), newFixture(t)
	f.addSegments(1, 2, 10)
	other.addSegments(1, 2, 10)
	must(t, os.Rename(other.dataPath(1), f.dataPath(1)))
	f.reopen()
	_, err := readAll(f.Log)
	wantError(t, err, ErrDamaged)
}

func TestOneCopyOfTheMarkIsEnough(t *testing.T) {
	t.Parallel()
	for _, position := range []int64{10, blockBytes + 10} {
		f := newFixture(t)
		f.addSegments(2, 2, 10)
		must(t, f.DropHead(3))
		must(t, f.Close())
		flipBit(t, f.path(markName), position)
		f.reopen()
		f.expect(3, 5)
	}
}

func TestFileCutUnderItsMapping(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(1, 4, 20<<10)
	f.expect(1, 5)
	must(t, os.Truncate(f.dataPath(1), 0))

	var v View
	wantError(t, f.ReadIndex(&v, 1, all, math.MaxInt), ErrDamaged)
	wantError(t, f.ReadOffset(&v, 5, 6, math.MaxInt), ErrDamaged)
	_, _, err := f.FindTime(0, 0)
	wantError(t, err, ErrDamaged)
	wantError(t, f.Verify(context.Background(), nil), ErrDamaged)
	wantError(t, f.Rewrite(context.Background(), 0, all, keepAll), ErrDamaged)
	wantError(t, f.DropTail(2), ErrDamaged)
}

func TestWrongSumIsNeverServed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	bad := testEntry(2, 10)
	bad.Sum++
	must(t, f.Append([]Entry{testEntry(1, 10), bad}))
	var v View
	wantError(t, f.ReadIndex(&v, 1, all, 1000), ErrDamaged)
	if len(v.Entries) > 0 {
		t.Errorf("a failed read left %d entries", len(v.Entries))
	}
}

func TestIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	const count = 40 * pointGapEntries
	harms := map[string]func(t *testing.T, path string){
		"missing": func(t *testing.T, path string) { must(t, os.Remove(path)) },
		"emptied": func(t *testing.T, path string) { must(t, os.Truncate(path, 0)) },
		"flipped": func(t *testing.T, path string) { flipBit(t, path, 5*pointBytes+9) },
	}
	for what, harm := range harms {
		for _, mode := range []string{"open", "reopened", "read-only", "full disk"} {
			t.Run(what+" "+mode, func(t *testing.T) {
				f := newFixture(t)
				f.addSegments(1, count, 1)
				f.add(count, 1)
				must(t, f.Sync(all))
				want := f.files()
				harm(t, f.indexPath(1))
				harm(t, f.indexPath(2))
				if f.cfg.ReadOnly = mode == "read-only"; f.cfg.ReadOnly {
					want = f.files()
				}
				f.disk.SetFull(mode == "full disk")
				if mode != "open" {
					f.reopen()
				}

				var v View
				defer v.Release()
				for index := uint64(1); index <= 2*count; index += pointGapEntries - 1 {
					must(t, f.ReadIndex(&v, index, index+1, 0))
					if len(v.Entries) != 1 || !sameEntry(v.Entries[0], testEntry(index, 1)) {
						t.Fatalf("entry %d reads as %+v", index, v.Entries)
					}
				}
				if mode != "full disk" && !maps.Equal(want, f.files()) {
					t.Error("the files are not as they should be")
				}
			})
		}
	}
}

func TestUnknownVersionIsRefused(t *testing.T) {
	t.Parallel()
	newer := map[string]func(f *fixture, data []byte){
		manifestName: func(_ *fixture, data []byte) {
			data[4]++
			le.PutUint32(data[len(data)-sumBytes:], Checksum(data[:len(data)-sumBytes]))
		},
		markName: func(f *fixture, data []byte) {
			data[4]++
			le.PutUint32(data, placedChecksum(f.salt, 0, data[4:markBytes]))
		},
		fileName(1, dataSuffix): func(f *fixture, data []byte) {
			data[4]++
			le.PutUint32(data, placedChecksum(f.seed(1), 0, data[4:headerBytes]))
		},
	}
	for name, change := range newer {
		f := newFixture(t)
		f.add(1, 10)
		must(t, f.Close())
		data := []byte(f.files()[name])
		change(f, data)
		must(t, os.WriteFile(f.path(name), data, 0o600))
		_, err := Open(f.cfg)
		if err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name+": unknown format version 2") {
			t.Errorf("a newer %s gave %v", name, err)
		}
	}
}
