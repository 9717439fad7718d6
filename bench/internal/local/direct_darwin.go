package local

import (
	"os"

	"golang.org/x/sys/unix"
)

// BypassCache keeps a file's writes out of the page cache.
func BypassCache(f *os.File) error {
	_, err := unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1)
	return err
}
