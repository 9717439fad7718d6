package log

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

// A copy is taken file by file, in any order, while the log is written, cut back and
// compacted.
func TestSalvageKeepsWhatWasThereWhenTheCopyBegan(t *testing.T) {
	opened := 0
	rapid.Check(t, func(rt *rapid.T) {
		dir, copyDir := t.TempDir(), t.TempDir()
		l, err := Create(Config{Dir: dir, Limits: Limits{SegmentBytes: 4 << 10}}, 1, 0)
		must(rt, err)
		defer l.Close()
		add := func() {
			for range rapid.IntRange(0, 40).Draw(rt, "entries") {
				must(rt, l.Append([]Entry{testEntry(l.Bounds().NextIndex, 100)}))
			}
			must(rt, l.Sync(math.MaxUint64))
		}
		for range 3 {
			add()
		}
		began := l.Bounds()
		cleans := rapid.Bool().Draw(rt, "cleans")

		files, err := os.ReadDir(dir)
		must(rt, err)
		for _, file := range rapid.Permutation(files).Draw(rt, "order") {
			add()
			if cleans && rapid.IntRange(0, 5).Draw(rt, "drop") == 0 {
				must(rt, l.DropHead(l.Segments()[0].NextIndex))
			}
			if data, err := os.ReadFile(filepath.Join(dir, file.Name())); err == nil {
				must(rt, os.WriteFile(filepath.Join(copyDir, file.Name()), data, 0o600))
			}
		}

		if err := Salvage(Config{Dir: copyDir}); cleans && errors.Is(err, ErrDamaged) {
			return
		} else {
			must(rt, err)
		}
		copied, err := Open(Config{Dir: copyDir})
		must(rt, err)
		defer copied.Close()
		opened++
		must(rt, copied.Verify(t.Context(), nil))
		entries, err := readAll(copied)
		must(rt, err)
		b := copied.Bounds()
		if b.FirstIndex > l.Bounds().FirstIndex || b.NextIndex < began.NextIndex || uint64(len(entries)) != b.NextIndex-b.FirstIndex {
			rt.Fatalf("the log held %+v and now holds %+v; the copy has %d entries in %+v", began, l.Bounds(), len(entries), b)
		}
		for _, e := range entries {
			if !sameEntry(e, testEntry(e.Index, 100)) {
				rt.Fatalf("entry %d differs", e.Index)
			}
		}
		must(rt, copied.Append([]Entry{testEntry(b.NextIndex, 100)}))
	})
	if opened == 0 {
		t.Error("no copy was opened")
	}
}

func TestSalvageRefusesACopyThatLacksARewrittenSegment(t *testing.T) {
	dir := t.TempDir()
	l, err := Create(Config{Dir: dir}, 1, 0)
	must(t, err)
	for index := uint64(1); index <= 8; index++ {
		must(t, l.Append([]Entry{testEntry(index, 100)}))
		if index%4 == 0 {
			must(t, l.Roll())
		}
	}
	must(t, l.Rewrite(t.Context(), 5, 9, keepEven))
	rewritten, last := l.segments[1].ID, l.last().ID
	must(t, l.Close())
	for _, id := range []uint64{rewritten, last} {
		must(t, os.Remove(l.path(fileName(id, dataSuffix))))
	}
	wantError(t, Salvage(Config{Dir: dir}), ErrDamaged)
}
