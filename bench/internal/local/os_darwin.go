package local

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Flush writes out the dirty pages of all file systems.
func Flush(string) { _ = syscall.Sync() }

// SyncData makes a file's contents durable.
func SyncData(f *os.File) error { return f.Sync() }

// BypassCache keeps a file's writes out of the page cache.
func BypassCache(f *os.File) error {
	_, err := unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1)
	return err
}
