package vfs

import (
	"os"
	"runtime/debug"

	"github.com/edsrzf/mmap-go"
)

// Mapping is a read-only view of a file that follows writes to it. Touching a
// page that lies beyond the file's end, or that the disk cannot read, faults.
type Mapping []byte

// Load brings m[from:to] into memory with a system call. A goroutine that
// waits for the disk in a page fault keeps a scheduler thread from other work;
// one that waits in a system call does not. A range that cannot be loaded
// faults when it is touched.
func (m Mapping) Load(from, to int) {
	if to = min(to, len(m)); from < to {
		load(m[from&^(os.Getpagesize()-1) : to])
	}
}

// Unmap ends the mapping. No slice of it may be touched afterwards.
func (m Mapping) Unmap() error {
	region := mmap.MMap(m)
	return region.Unmap()
}

// SurviveFaults runs fn, which reads mapped files, where a disk error is a fault.
func SurviveFaults(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		p := recover()
		if fault, ok := p.(interface {
			error
			Addr() uintptr
		}); ok {
			err = fault
		} else if p != nil {
			panic(p)
		}
	}()
	return fn()
}
