package vfs

import "golang.org/x/sys/unix"

// Sync is os.File.Sync, which on macOS is F_FULLFSYNC: a plain fsync there
// leaves the data in the drive's cache.
func (f *osFile) Sync() error { return f.File.Sync() }

// Reserve does nothing, since APFS places data only when it is written.
func (f *osFile) Reserve(_, _ int64) {}

// Evict does nothing, since macOS has no such hint for a file.
func (f *osFile) Evict(Mapping, int64, int64) {}

func load(region []byte) { _ = unix.Madvise(region, unix.MADV_WILLNEED) }

func pwritev(fd int, bufs [][]byte, pos int64) (int, error) { return unix.Pwritev(fd, bufs, pos) }
