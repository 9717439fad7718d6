package vfs

import (
	"os"
	"strconv"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

const (
	// directChunkBytes is the most that one direct write takes. The kernel needs aligned memory,
	// so the data is copied into a buffer of this size, which Go starts on a page of its own.
	directChunkBytes = 1 << 20
	// maxDirectWriters bounds the memory in those buffers. Any more writers use the page cache.
	maxDirectWriters = 8
)

var (
	directWriters = semaphore.NewWeighted(maxDirectWriters)
	directBuffers = sync.Pool{New: func() any { return new([directChunkBytes]byte) }}
)

// WriteDirect writes the whole pages with O_DIRECT, and the partial ones at each end through the
// cache. It goes in order of position: a reader's read-ahead stops at the file's size, and so
// never caches a page that is yet to be written.
func (f *osFile) WriteDirect(bufs [][]byte, pos int64) error {
	page, end := int64(os.Getpagesize()), pos
	for _, buf := range bufs {
		end += int64(len(buf))
	}
	from, to := (pos+page-1)/page*page, end/page*page
	if from < to && directWriters.TryAcquire(1) {
		defer directWriters.Release(1)
		if err := f.WritevAt(span(bufs, 0, from-pos), pos); err != nil {
			return err
		}
		// What a direct write refuses goes through the cache, which reports any lasting cause.
		done := from - pos + f.writePages(span(bufs, from-pos, to-pos), from, to)
		bufs, pos = span(bufs, done, end-pos), pos+done
	}
	return f.WritevAt(bufs, pos)
}

// writePages returns how many bytes it has written. It uses a descriptor of its own, since
// O_DIRECT would also apply to the other users of f, and opens it through /proc, since the file
// may have been renamed.
func (f *osFile) writePages(bufs [][]byte, from, to int64) (written int64) {
	if !descriptors().TryAcquire(1) {
		return 0
	}
	defer giveDescriptor()
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(f.fd), unix.O_WRONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(fd) }() // the write has reported its own errors
	buffer := directBuffers.Get().(*[directChunkBytes]byte)
	defer directBuffers.Put(buffer)
	for from+written < to {
		chunk := buffer[:0]
		for _, piece := range span(bufs, written, written+directChunkBytes) {
			chunk = append(chunk, piece...)
		}
		if n, err := unix.Pwrite(fd, chunk, from+written); err != nil || n < len(chunk) {
			break
		}
		written += int64(len(chunk))
	}
	return written
}

// span returns the bytes in [from, to) of bufs laid end to end, without copying them.
func span(bufs [][]byte, from, to int64) (pieces [][]byte) {
	for _, buf := range bufs {
		size := int64(len(buf))
		if start, end := max(from, 0), min(to, size); start < end {
			pieces = append(pieces, buf[start:end])
		}
		from, to = from-size, to-size
	}
	return pieces
}
