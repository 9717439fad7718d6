package vfs

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (f *osFile) Sync() error {
	noteSync()
	for {
		if err := unix.Fdatasync(f.fd); err != unix.EINTR {
			return f.wrap("sync", err)
		}
	}
}

// OpenVolume keeps to the file systems whose syncfs is known to reach the disk. That of FUSE,
// for one, succeeds and does nothing.
func (o osFS) OpenVolume(dir string) (Volume, error) {
	var stat unix.Statfs_t
	trusted := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}
	if !syncfsReportsErrors() || unix.Statfs(dir, &stat) != nil || !slices.Contains(trusted, uint32(stat.Type)) {
		return nil, errors.ErrUnsupported
	}
	d, err := o.Open(dir, ReadOnly)
	if err != nil {
		return nil, err
	}
	return osVolume{d.(*osFile)}, nil
}

// osVolume keeps its descriptor, since a new one hears of no error that any process has been told.
type osVolume struct{ *osFile }

func (v osVolume) Sync() error { return os.NewSyscallError("syncfs", unix.Syncfs(v.fd)) }

// syncfsReportsErrors is true from Linux 5.17 on. Before that it ignores a failed commit of the metadata.
var syncfsReportsErrors = sync.OnceValue(func() bool {
	var name unix.Utsname
	var major, minor int
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor) // or they stay 0
	}
	return major > 5 || major == 5 && minor >= 17
})

func (f *osFile) Reserve(pos, length int64) {
	_ = unix.Fallocate(f.fd, unix.FALLOC_FL_KEEP_SIZE, pos, length)
}

func (f *osFile) Allocate(pos, length int64) error {
	for {
		switch err := unix.Fallocate(f.fd, 0, pos, length); err {
		case unix.EINTR:
		case unix.EOPNOTSUPP:
			return fill(f, pos, length)
		default:
			return f.wrap("allocate", err)
		}
	}
}

func (f *osFile) Evict(m Mapping, from, to int64) {
	// The kernel frees only whole folios, and none that is mapped.
	const largestFolio = 2 << 20
	from &^= largestFolio - 1
	if mapped := min(to, int64(len(m))); from < mapped {
		_ = unix.Madvise(m[from:mapped], unix.MADV_DONTNEED)
	}
	_ = unix.Fadvise(f.fd, from, to-from, unix.FADV_DONTNEED)
}

var vectorPool = sync.Pool{New: func() any { return new([maxVectors]unix.Iovec) }}

// pwritev is unix.Pwritev without its allocation for more than a few buffers.
func pwritev(fd int, bufs [][]byte, pos int64) (int, error) {
	vectors := vectorPool.Get().(*[maxVectors]unix.Iovec)
	for i, b := range bufs {
		vectors[i].Base = unsafe.SliceData(b)
		vectors[i].SetLen(len(b))
	}
	low, high := uintptr(pos), uintptr(uint64(pos)>>(bits.UintSize-1)>>1)
	n, _, errno := unix.Syscall6(unix.SYS_PWRITEV, uintptr(fd), uintptr(unsafe.Pointer(vectors)), uintptr(len(bufs)), low, high, 0)
	clear(vectors[:len(bufs)])
	vectorPool.Put(vectors)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id), err
}

// Birth is the time of the file's creation. Where that is not kept, it is the time of the
// last change to its inode, which a change of owner also moves.
func (osFS) Birth(path string) (uint64, error) {
	var x unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &x); err == nil && x.Mask&unix.STATX_BTIME != 0 && x.Btime.Sec != 0 {
		return uint64(x.Btime.Sec)*1e9 + uint64(x.Btime.Nsec), nil
	}
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return uint64(stat.Ctim.Nano()), os.NewSyscallError("stat "+path, err)
}
