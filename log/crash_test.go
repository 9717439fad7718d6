package log

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

func (h *harness) add(count, size int) error {
	return h.append(false, slices.Repeat([]shape{{size: size, count: 2, time: 7}}, count)...)
}

// history uses every operation that changes the disk, and stops at the first error.
func history(h *harness) error {
	for _, step := range []func() error{
		h.open,
		func() error { return h.add(3, 700) },
		func() error { return h.sync(all) },
		func() error { return h.add(40, 20) },
		func() error { return h.persist(all) },
		func() error { return h.add(4, 700) }, // rolls
		func() error { return h.persist(all) },
		func() error { return h.dropTail(50) },
		func() error { return h.add(4, 700) },
		func() error { return h.persist(all) },
		func() error { return h.append(true, shape{size: 900, count: 1, gap: 3}) },
		h.roll,
		func() error { return h.add(2, 700) },
		func() error { return h.rewrite(0, all, 3, 2) },
		h.reopen,
		func() error { return h.add(2, 700) },
		func() error { return h.persist(all) },
		func() error { return h.dropHead(50) },
		func() error { return h.dropTail(52) }, // in a sealed segment
		func() error { return h.add(2, 700) },
		func() error { return h.dropHead(all) },
		func() error { return h.add(2, 700) },
		func() error { return h.sync(all) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func TestCrashAtEveryOperation(t *testing.T) {
	t.Parallel()
	crashes := map[string]func(h *harness, step int){
		"power cut": func(h *harness, _ int) { h.powerCut() },
		"kill, then power cut": func(h *harness, _ int) {
			h.kill()
			h.powerCut()
		},
		"kill, then power cut in recovery": func(h *harness, step int) {
			h.stop()
			h.disk.Kill()
			h.disk.CutAfter(step % 13)
			if err := h.open(); !h.disk.Off() {
				must(h.t, err)
			}
			h.powerCut()
		},
	}
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scratch := t.TempDir()
			for step, finished := 0, false; !finished; step++ {
				h := newHarness(atStep{t, step}, t.TempDir(), scratch, uint64(step+len(name)<<16), Limits{SegmentBytes: 6000}, 2)
				h.disk.CutAfter(step)
				err := history(h)
				if finished = !h.disk.Off(); finished {
					must(h.t, err)
				}
				crash(h, step)

				// The same size as lost entries had, so that one would fit behind it.
				must(h.t, h.add(1, 700))
				must(h.t, h.persist(all))
				h.powerCut()
				must(h.t, h.log.Verify(context.Background(), nil))
				names, err := h.disk.ReadDir(h.cfg.Dir)
				must(h.t, err)
				if n := strings.Count(strings.Join(names, " "), dataSuffix); n != len(h.log.Segments()) {
					h.t.Fatalf("the folder holds %v for %d segments", names, len(h.log.Segments()))
				}
				h.stop()
				must(h.t, h.disk.Reboot())
			}
		})
	}
}

// atStep names the point of the crash in a failure.
type atStep struct {
	*testing.T
	step int
}

func (a atStep) Fatalf(format string, args ...any) {
	a.Helper()
	a.T.Fatalf("crash after %d operations: %s", a.step, fmt.Sprintf(format, args...))
}

func TestTrimmedEntriesStayDead(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		h := newHarness(t, t.TempDir(), t.TempDir(), seed, Limits{}, 0)
		must(t, h.open())
		must(t, h.add(3, 100))
		h.stop()
		h.disk.Kill()
		// All three reach the disk, but the first is torn.
		path := h.log.path(fileName(firstID, dataSuffix))
		must(t, vfs.SyncFile(h.disk, path))
		flipBit(t, path, headerBytes)
		must(t, h.open())
		h.adopt()

		must(t, h.add(1, 100))
		h.powerCut()
		h.stop()
	}
}
