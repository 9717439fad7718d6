package log

import (
	"io/fs"
	"math"
	"os"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// badBlockFS cannot read one block of the mark.
type badBlockFS struct {
	vfs.FS
	position int64
}

type badBlockFile struct {
	vfs.File
	position int64
}

func (d badBlockFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.FS.Open(path, mode)
	if err != nil || path[len(path)-len(markName):] != markName {
		return f, err
	}
	return badBlockFile{f, d.position}, nil
}

func (f badBlockFile) ReadAt(p []byte, pos int64) (int, error) {
	if pos < f.position+4096 && pos+int64(len(p)) > f.position {
		return 0, &fs.PathError{Op: "read", Err: syscall.EIO}
	}
	return f.File.ReadAt(p, pos)
}

func (f *fixture) wipeMarkBlock(position int64) {
	f.t.Helper()
	data := []byte(f.files()[markName])
	clear(data[min(position, int64(len(data))):min(position+4096, int64(len(data)))])
	must(f.t, os.WriteFile(f.path(markName), data, 0o600))
}

// shortenMark leaves the file as the first release writes it.
func (f *fixture) shortenMark() {
	f.t.Helper()
	data, m := make([]byte, 512+markBytes), f.mark
	for range 2 {
		m.Sequence++
		position := int64(m.Sequence%2) * 512
		copy(data[position:], appendPlaced(nil, f.salt, position, &m))
	}
	must(f.t, os.WriteFile(f.path(markName), data, 0o600))
}

func TestMarkSurvivesEitherBlock(t *testing.T) {
	t.Parallel()
	for _, short := range []bool{false, true} {
		f := newFixture(t)
		f.addSegments(2, 2, 10)
		must(t, f.DropHead(3))
		must(t, f.Close())
		if short {
			f.shortenMark()
			f.reopen()
		}
		// Each Open mends the block, or the next loss would take the last copy.
		for _, position := range []int64{0, 4096, 0} {
			must(t, f.Close())
			f.wipeMarkBlock(position)
			f.reopen()
			f.expect(3, 5)
		}
		for _, position := range []int64{0, 4096} {
			f.cfg.FS = badBlockFS{f.disk, position}
			f.reopen()
			f.expect(3, 5)
		}
	}
}

// The first release reads 560 bytes of the mark.
func TestFirstBlockOfTheMarkIsEnoughForTheFirstRelease(t *testing.T) {
	t.Parallel()
	for syncs := range 2 {
		f := newFixture(t)
		f.addSegments(2, 2, 10)
		must(t, f.DropHead(3))
		for range syncs {
			f.add(1, 10)
			must(t, f.Sync(all))
		}
		must(t, f.Close())
		must(t, os.Truncate(f.path(markName), 560))
		f.reopen()
		f.expect(3, uint64(5+syncs))
	}
}

func TestShortMarkServesOnAFullDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(3, 2, 10)
	must(t, f.Close())
	f.shortenMark()
	f.disk.SetFull(true)
	f.reopen()
	must(t, f.DropHead(3))
	must(t, f.disk.Reboot())
	_ = f.Close() // its files died with the power
	f.reopen()
	f.expect(3, 7)
}

func TestOpenLogOutlivesTheSecondBlockOfItsMark(t *testing.T) {
	t.Parallel()
	for syncs := range 2 {
		f := newFixture(t)
		f.addSegments(3, 2, 10)
		for range syncs {
			f.add(1, 10)
			must(t, f.Sync(all))
		}
		f.disk.SetFull(true)
		Shed(f.cfg, math.MaxInt64)
		must(t, f.DropHead(3))
		if size := len(f.files()[markName]); size >= blockBytes+markBytes {
			t.Fatalf("the mark has %d bytes", size)
		}
		must(t, f.disk.Reboot())
		_ = f.Close() // its files died with the power
		f.reopen()
		f.expect(3, uint64(7+syncs))
	}
}

// The kernel goes on serving a head whose sync has failed, and no later sync writes it.
func TestOpenDeletesNoSegmentForAHeadThatTheDiskLacks(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addSegments(2, 2, 10)
	f.reopen()
	f.disk.Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && op.Path == f.path(markName) {
			return syscall.EIO
		}
		return nil
	})
	wantError(t, f.DropHead(3), ErrFailed)
	f.disk.Inject(nil)
	f.reopen()
	f.expect(3, 5)

	f.disk.Cut()
	_ = f.Close()
	must(t, f.disk.Reboot())
	f.reopen()
	f.expect(3, 5)
}
