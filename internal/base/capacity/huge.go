package capacity

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// HugeBytes is the size above which a buffer with a clear end is kept off the heap. There
// it would linger as garbage, and leave a hole that the next one seldom fits.
const HugeBytes = 32 << 20

// Huge is a buffer outside the heap. It takes memory only as it is written.
type Huge []byte

// NewHuge returns a buffer that must be freed.
func NewHuge(size int) (Huge, error) {
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return buffer, os.NewSyscallError("mmap", err)
}

// Free gives the memory back at once. Any later use of it is a fault.
func (h Huge) Free() {
	if h != nil {
		_ = unix.Munmap(h) // fails only for what NewHuge did not return
	}
}

// MakeRoom comes before the allocation of a buffer on the heap. If that is a large part of
// the heap it collects the garbage, which the runtime would do only afterwards.
func (l Limits) MakeRoom(bytes int) {
	if int64(bytes) > l.Heap()/8 {
		runtime.GC()
	}
}
