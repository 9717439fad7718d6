package vfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Sync is F_FULLFSYNC, since a plain fsync leaves the data in the drive's cache.
// os.File.Sync, which Bolt and SyncDir use, asks for the same, but makes do with
// fsync where a file system has no other. This fails there, and with it the start.
func (f *osFile) Sync() error {
	for {
		switch _, err := unix.FcntlInt(uintptr(f.fd), unix.F_FULLFSYNC, 0); err {
		case unix.EINTR:
		case unix.ENOTSUP:
			return f.wrap("sync", fmt.Errorf("its file system has no full sync, so use a local disk: %w", err))
		default:
			return f.wrap("sync", err)
		}
	}
}

func (osFS) OpenVolume(string) (Volume, error) { return nil, errors.ErrUnsupported }

// Reserve does nothing, since APFS places data only when it is written.
func (f *osFile) Reserve(_, _ int64) {}

// Allocate writes the range, for the same reason.
func (f *osFile) Allocate(pos, length int64) error { return fill(f, pos, length) }

// Evict does nothing, since macOS has no such hint for a file.
func (f *osFile) Evict(Mapping, int64, int64) {}

func load(region []byte) { _ = unix.Madvise(region, unix.MADV_WILLNEED) }

func pwritev(fd int, bufs [][]byte, pos int64) (int, error) { return unix.Pwritev(fd, bufs, pos) }

func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

// Birth is the inode's number, which APFS never uses again. A copy can keep the time of
// creation here.
func (osFS) Birth(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stat.Ino, os.NewSyscallError("stat "+path, err)
}
