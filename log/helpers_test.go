package log

import (
	"bytes"
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.steps": "40"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

const all = math.MaxUint64

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// testEntry is entry number index of a log that starts at index 1 and offset 0,
// and whose entries take two offsets each.
func testEntry(index uint64, size int) Entry {
	data := bytes.Repeat([]byte{byte(index) | 1}, size)
	return Entry{
		Index: index, Term: 1, Kind: 1, Offset: 2 * int64(index-1), Count: 2,
		Time: 1000 + int64(index), AppendedAt: int64(index), Sum: Checksum(data), Data: data,
	}
}

func sameEntry(a, b Entry) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Kind == b.Kind && a.Offset == b.Offset && a.Count == b.Count &&
		a.Time == b.Time && a.AppendedAt == b.AppendedAt && a.Sum == b.Sum && bytes.Equal(a.Data, b.Data)
}

func readAll(l *Log) ([]Entry, error) {
	var entries []Entry
	var v View
	defer v.Release()
	for from := uint64(0); ; {
		if err := l.ReadIndex(&v, from, all, 1<<20); err != nil || len(v.Entries) == 0 {
			return entries, err
		}
		for _, e := range v.Entries {
			e.Data = bytes.Clone(e.Data)
			entries, from = append(entries, e), e.Index+1
		}
	}
}

// fixture is a log of testEntry values on a disk with faults.
type fixture struct {
	*Log
	t    testing.TB
	disk *faultfs.FS
	cfg  Config
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{t: t, disk: faultfs.New(t.TempDir(), 1)}
	f.cfg = Config{FS: f.disk, Dir: filepath.Join(t.TempDir(), "log"), cache: newFileCache(0)}
	var err error
	f.Log, err = Create(f.cfg, 1, 0)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) tryAdd(count, size int) error {
	next := f.Bounds().NextIndex
	entries := make([]Entry, count)
	for i := range entries {
		entries[i] = testEntry(next+uint64(i), size)
	}
	return f.Append(entries)
}

func (f *fixture) add(count, size int) {
	f.t.Helper()
	must(f.t, f.tryAdd(count, size))
}

// addSegments adds sealed segments of count entries each.
func (f *fixture) addSegments(segments, count, size int) {
	f.t.Helper()
	for range segments {
		f.add(count, size)
		must(f.t, f.Roll())
	}
}

func (f *fixture) reopen() {
	f.t.Helper()
	_ = f.Close() // fails if the test has broken the disk
	l, err := Open(f.cfg)
	must(f.t, err)
	f.Log = l
}

// expect checks that the log holds exactly the entries from first up to next.
func (f *fixture) expect(first, next uint64) {
	f.t.Helper()
	entries, err := readAll(f.Log)
	must(f.t, err)
	if b := f.Bounds(); b.FirstIndex != first || b.NextIndex != next || len(entries) != int(next-first) {
		f.t.Fatalf("got %d entries in %+v, want those of [%d, %d)", len(entries), b, first, next)
	}
	for i, e := range entries {
		if !sameEntry(e, testEntry(first+uint64(i), len(e.Data))) {
			f.t.Fatalf("entry %d is wrong", e.Index)
		}
	}
}

func (f *fixture) dataPath(id uint64) string  { return f.path(fileName(id, dataSuffix)) }
func (f *fixture) indexPath(id uint64) string { return f.path(fileName(id, indexSuffix)) }

// files returns the contents of the log's folder by name.
func (f *fixture) files() map[string]string {
	entries, err := os.ReadDir(f.cfg.Dir)
	must(f.t, err)
	files := make(map[string]string)
	for _, e := range entries {
		data, err := os.ReadFile(f.path(e.Name()))
		must(f.t, err)
		files[e.Name()] = string(data)
	}
	return files
}

func flipBit(t tester, path string, position int64) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	var b [1]byte
	_, err = file.ReadAt(b[:], position)
	must(t, err)
	b[0] ^= 1 << (position % 8)
	_, err = file.WriteAt(b[:], position)
	must(t, err)
}

func keepAll(e Entry) ([]byte, bool, error)  { return e.Data, true, nil }
func keepEven(e Entry) ([]byte, bool, error) { return e.Data, e.Index%2 == 0, nil }
