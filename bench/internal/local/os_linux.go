package local

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Flush writes out the dirty pages of the file system that holds dir.
func Flush(dir string) {
	if f, err := os.Open(dir); err == nil {
		defer f.Close()
		_ = unix.Syncfs(int(f.Fd())) // a failing disk shows in the next run
	}
}

// SyncData makes a file's contents durable in the cheapest way.
func SyncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// BypassCache makes a file's writes direct. Their memory, length and position must be multiples of a page.
func BypassCache(f *os.File) error {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT)
	return err
}
