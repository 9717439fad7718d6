package log

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var shapes = rapid.Custom(func(t *rapid.T) shape {
	return shape{
		size:  rapid.SampledFrom([]int{10, 100, 0, 1, 700, copyBytes, pointGapBytes}).Draw(t, "size"),
		count: rapid.Int32Range(0, 3).Draw(t, "count"),
		time:  rapid.Int64Range(-1, 1000).Draw(t, "time"),
		gap:   rapid.SampledFrom([]uint64{0, 0, 0, 0, 0, 0, 0, 0, 1, 4}).Draw(t, "gap"),
	}
})

func TestLogMatchesModel(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		defer os.RemoveAll(dir)
		limits := Limits{
			SegmentBytes: rapid.SampledFrom([]int64{0, 500, 100 << 10}).Draw(t, "segment bytes"),
			SegmentAge:   rapid.SampledFrom([]time.Duration{0, 20}).Draw(t, "segment age"),
		}
		h := newHarness(t, dir, root, rapid.Uint64().Draw(t, "disk seed"), limits, rapid.IntRange(0, 3).Draw(t, "cache"))
		must(t, h.open())
		defer func() {
			h.stop()
			must(t, h.disk.Reboot())
		}()
		t.Repeat(actions(h))
		must(t, h.log.Verify(context.Background(), nil))
	})
}

func actions(h *harness) map[string]func(*rapid.T) {
	index := func(t *rapid.T) uint64 {
		b := h.log.Bounds()
		return rapid.Uint64Range(b.FirstIndex-1, b.NextIndex+1).Draw(t, "index")
	}
	// change wraps an operation that may meet a power cut.
	change := func(op func(*rapid.T) error) func(*rapid.T) {
		return func(t *rapid.T) {
			if rapid.IntRange(0, 3).Draw(t, "luck") == 3 {
				h.disk.CutAfter(rapid.IntRange(0, 12).Draw(t, "operations until the cut"))
			}
			err := op(t)
			h.disk.CutAfter(-1)
			if h.disk.Off() {
				h.powerCut()
			} else {
				must(t, err)
			}
		}
	}
	return map[string]func(*rapid.T){
		"": func(t *rapid.T) {
			h.check()
			h.checkSearches(t)
		},
		"append": change(func(t *rapid.T) error {
			return h.append(false, rapid.SliceOfN(shapes, 1, 8).Draw(t, "entries")...)
		}),
		"append rewritten": change(func(t *rapid.T) error { return h.append(true, shapes.Draw(t, "entry")) }),
		"append many": change(func(t *rapid.T) error {
			many := make([]shape, rapid.IntRange(pointGapEntries, 20*pointGapEntries).Draw(t, "entries"))
			for i := range many {
				many[i] = shape{size: 3, count: int32(i % 3), time: int64(i * 7 % 1000)}
			}
			return h.append(false, many...)
		}),
		"sync":      change(func(t *rapid.T) error { return h.sync(index(t)) }),
		"persist":   change(func(t *rapid.T) error { return h.persist(index(t)) }),
		"roll":      change(func(*rapid.T) error { return h.roll() }),
		"reopen":    change(func(*rapid.T) error { return h.reopen() }),
		"drop tail": change(func(t *rapid.T) error { return h.dropTail(index(t)) }),
		"drop head": change(func(t *rapid.T) error { return h.dropHead(index(t)) }),
		"rewrite": change(func(t *rapid.T) error {
			divisors := rapid.SampledFrom([]uint64{2, 1, 7, all})
			return h.rewrite(index(t), max(index(t), index(t)), divisors.Draw(t, "drop"), divisors.Draw(t, "halve"))
		}),
		"lose indexes": func(t *rapid.T) {
			paths, err := filepath.Glob(filepath.Join(h.cfg.Dir, "*"+indexSuffix))
			must(t, err)
			for _, path := range paths {
				must(t, os.Truncate(path, rapid.Int64Range(0, 3*pointBytes).Draw(t, "size")))
			}
		},
		"kill":      func(*rapid.T) { h.kill() },
		"power cut": func(*rapid.T) { h.powerCut() },
	}
}

// checkSearches compares one of each kind of read with a scan of the model.
func (h *harness) checkSearches(t *rapid.T) {
	b, entries := h.log.Bounds(), h.model.entries
	maxBytes := rapid.SampledFrom([]int{1 << 30, 0, 50, 5000}).Draw(t, "max bytes")
	var v View
	defer v.Release()
	checkView := func(wanted func(Entry) bool) {
		want := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !wanted(e) })
		n, size := len(v.Entries), 0
		for _, e := range v.Entries {
			size += len(e.Data)
		}
		if n > len(want) || n == 0 && len(want) > 0 || n > 1 && size > maxBytes || !slices.EqualFunc(v.Entries, want[:n], sameEntry) {
			t.Fatalf("read %d entries of %d bytes, which are not the first of the %d wanted", n, size, len(want))
		}
	}

	indexes := rapid.Uint64Range(b.FirstIndex-1, b.NextIndex+1)
	first, end := indexes.Draw(t, "from index"), indexes.Draw(t, "to index")
	must(t, h.log.ReadIndex(&v, first, end, maxBytes))
	checkView(func(e Entry) bool { return e.Index >= first && e.Index < end })

	offsets := rapid.Int64Range(b.FirstOffset-1, b.NextOffset+1)
	from, to := offsets.Draw(t, "from offset"), offsets.Draw(t, "to offset")
	must(t, h.log.ReadOffset(&v, from, to, maxBytes))
	checkView(func(e Entry) bool { return e.Count > 0 && e.nextOffset() > from && e.Offset < to })

	ms := rapid.Int64Range(-2, 1001).Draw(t, "time")
	got, ok, err := h.log.FindTime(ms, from)
	must(t, err)
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Count > 0 && e.nextOffset() > from && e.Time >= ms })
	if ok != (i >= 0) || ok && got != entries[i].Offset {
		t.Fatalf("FindTime gave %d, %v; the model finds entry number %d", got, ok, i)
	}

	ns, want := rapid.Int64Range(-1, h.serial/2+1).Draw(t, "appended at"), b.NextOffset
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.AppendedAt > ns }); i >= 0 {
		want = entries[i].Offset
	}
	if got, err := h.log.FindAppendedAt(ns); err != nil || got != want {
		t.Fatalf("FindAppendedAt gave %d, %v; want %d", got, err, want)
	}
}
