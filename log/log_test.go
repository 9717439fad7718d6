package log

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

func nextIndexes(l *Log) (list []uint64) {
	for _, s := range l.Segments() {
		list = append(list, s.NextIndex)
	}
	return list
}

func TestOpenWithoutALog(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
		_, err := Open(Config{Dir: dir})
		wantError(t, err, fs.ErrNotExist)
	}
}

func TestAppendRefusesBadEntries(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for cause, spoil := range map[string]func(*Entry){
		"below the next index":  func(e *Entry) { e.Index = 1 },
		"below the next offset": func(e *Entry) { e.Offset = 1 },
		"negative count":        func(e *Entry) { e.Count = -1 },
		"overflows the index":   func(e *Entry) { e.Index = all },
		"or the offset":         func(e *Entry) { e.Offset = math.MaxInt64 },
		"over the limit":        func(e *Entry) { e.Data = make([]byte, MaxEntryBytes+1) },
	} {
		entries := []Entry{testEntry(1, 10), testEntry(2, 10)}
		spoil(&entries[1])
		if err := f.Append(entries); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
		f.expect(1, 1)
	}
}

func TestLargeAppendsOnTheRealDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.FS = nil
	f.reopen()
	f.add(600, copyBytes) // more vectors than one write takes
	f.expect(1, 601)
	f.add(1, minDataMapping) // outgrows the mapping
	f.add(1, 0)
	f.expect(1, 603)
}

func TestSegmentsRollBySizeAndAge(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.SetLimits(Limits{SegmentBytes: 3 * (headerBytes + 10)})
	for range 4 {
		f.add(1, 10)
	}
	f.add(5, 10) // one Append is never split
	f.add(1, 10)
	f.SetLimits(Limits{SegmentAge: 2 * time.Nanosecond})
	for range 3 {
		f.add(1, 10)
	}
	must(t, f.Roll())
	must(t, f.Roll())
	if got, want := nextIndexes(f.Log), []uint64{4, 5, 10, 12, 14, 14}; !slices.Equal(got, want) {
		t.Errorf("segments end at %v, want %v", got, want)
	}
}

func TestEmptiedLogKeepsItsPlace(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.add(3, 10)
	must(t, f.DropHead(4))
	must(t, f.disk.Reboot())
	f.reopen()
	want := Bounds{FirstIndex: 4, NextIndex: 4, SyncedIndex: 4, IntactIndex: 4, FirstOffset: 6, NextOffset: 6}
	if got := f.Bounds(); got != want {
		t.Errorf("bounds %+v, want %+v", got, want)
	}
}

func TestDropTailFreesOffsets(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(2, 100, 10)
	for _, from := range []uint64{150, 101, 33, 1} {
		must(t, f.DropTail(from))
		if got, want := f.Bounds().NextOffset, testEntry(from, 0).Offset; got != want {
			t.Errorf("next offset %d after DropTail(%d), want %d", got, from, want)
		}
		f.expect(1, from)
	}
}

func TestRewriteMergesAndSparesCleanSegments(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(5, 2, 10)
	f.SetLimits(Limits{SegmentBytes: 4 * (headerBytes + 10)})
	must(t, f.Rewrite(context.Background(), 0, all, keepAll))
	if got, want := nextIndexes(f.Log), []uint64{5, 9, 11, 11}; !slices.Equal(got, want) {
		t.Errorf("segments end at %v, want %v", got, want)
	}
	f.expect(1, 11)

	f.disk.Inject(func(op faultfs.Op) error {
		if op.Kind != faultfs.Read {
			t.Errorf("a rewrite with nothing to do tried %v", op)
		}
		return nil
	})
	must(t, f.Rewrite(context.Background(), 0, all, keepAll))
	f.disk.Inject(nil)
}

func TestRewriteStopsCleanly(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(2, 3, 10)
	files := f.files()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	refusal := errors.New("refused")
	wantError(t, f.Rewrite(ctx, 0, all, func(e Entry) ([]byte, bool, error) {
		if e.Index == 5 {
			return nil, false, refusal
		}
		return nil, false, nil
	}), refusal)
	wantError(t, f.Rewrite(ctx, 0, all, func(Entry) ([]byte, bool, error) {
		cancel()
		return nil, false, nil
	}), context.Canceled)
	if !maps.Equal(files, f.files()) {
		t.Error("a stopped rewrite left a trace")
	}
}

func TestVerifyReportsProgress(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(2, 3, 300<<10)
	f.add(1, 10)
	total := 0
	must(t, f.Verify(context.Background(), func(bytes int) error {
		total += bytes
		return nil
	}))
	if want := f.Bounds().Bytes; int64(total) != want {
		t.Errorf("progress came to %d bytes, want %d", total, want)
	}
	enough := errors.New("enough")
	wantError(t, f.Verify(context.Background(), func(int) error { return enough }), enough)
}

func TestOpenReadsOnlyTheTail(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for range 40 {
		f.add(1, 256<<10)
		must(t, f.Sync(all))
	}
	f.disk.Kill()
	// Open would refuse this damage if it looked that far back.
	flipBit(t, f.dataPath(1), f.Bounds().Bytes-saveBytes-recheckBytes-512<<10)
	f.reopen()
	if got := f.Bounds().NextIndex; got != 41 {
		t.Errorf("next index %d, want 41", got)
	}
	wantError(t, f.Verify(context.Background(), nil), ErrDamaged)
}

func TestReadOnlyChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(1, 40, 10)
	f.add(2, 10)
	f.disk.Kill()
	must(t, os.Truncate(f.dataPath(2), headerBytes+10+5))
	must(t, os.WriteFile(f.dataPath(9), []byte("stray"), 0o600))
	_ = f.Close()

	f.disk.Inject(func(op faultfs.Op) error {
		if op.Kind != faultfs.Read {
			t.Errorf("a read-only log tried %v", op)
		}
		return nil
	})
	f.cfg.ReadOnly = true
	f.reopen()
	f.expect(1, 42)
	must(t, f.Verify(context.Background(), nil))
	for _, err := range []error{f.tryAdd(1, 1), f.Roll(), f.DropTail(1), f.DropHead(all), f.Rewrite(context.Background(), 0, all, keepAll)} {
		wantError(t, err, errReadOnly)
	}
	must(t, f.Close())
}

func TestClosedLogRefusesAll(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.add(1, 10)
	must(t, f.Close())
	must(t, f.Close())
	var v View
	_, _, findErr := f.FindTime(0, 0)
	for _, err := range []error{
		f.tryAdd(1, 1), f.Sync(1), f.ReadIndex(&v, 0, all, 0), f.ReadOffset(&v, 0, 9, 0), findErr, f.Roll(), f.DropTail(1), f.DropHead(1),
		f.Rewrite(context.Background(), 0, all, keepAll), f.Verify(context.Background(), nil),
	} {
		wantError(t, err, ErrClosed)
	}
}
