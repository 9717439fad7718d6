package vfs

import (
	"path/filepath"
	"syscall"
	"testing"
)

// macOS allocates by fill, which this runs on every system.
func TestAllocationTakesRealBlocks(t *testing.T) {
	const half = 300 << 10
	for name, allocate := range map[string]func(File, int64, int64) error{"Allocate": File.Allocate, "fill": fill} {
		path := filepath.Join(t.TempDir(), "file")
		f, err := OS.Open(path, Create)
		if err != nil {
			t.Fatal(err)
		}
		var stat syscall.Stat_t
		for _, err := range []error{allocate(f, 0, half), allocate(f, half, half), f.Sync(), f.Close(), syscall.Stat(path, &stat)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		if stat.Size != 2*half || stat.Blocks*512 < 2*half {
			t.Errorf("%s left %d bytes in %d sectors", name, stat.Size, stat.Blocks)
		}
	}
}
