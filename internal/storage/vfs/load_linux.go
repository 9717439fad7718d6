package vfs

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// loadBytes bounds the reading that a sync can find ahead of it in the disk's
// queue. Asking for exact pieces keeps the kernel from reading further ahead.
const loadBytes = 256 << 10

const (
	// For this long after a sync, the next one is taken to be on its way.
	syncingWindow = 100 * time.Millisecond
	// maxLoadRest keeps one slow read from holding up the next as long again.
	maxLoadRest = 20 * time.Millisecond
)

var (
	started  = time.Now()
	syncedAt atomic.Int64 // when this process last began a sync, since started
	loading  sync.Mutex   // one piece is read at a time
)

func noteSync() { syncedAt.Store(int64(time.Since(started))) }

// load takes at most half of the disk's time while files are being synced.
func load(region []byte) {
	if isResident(region) {
		return
	}
	for piece := range slices.Chunk(region, loadBytes) {
		if isResident(piece) {
			continue
		}
		loading.Lock()
		began := time.Now()
		_ = unix.Madvise(piece, unix.MADV_WILLNEED)
		_ = unix.Madvise(piece, unix.MADV_POPULATE_READ) // from Linux 5.14
		if time.Since(started)-time.Duration(syncedAt.Load()) < syncingWindow {
			time.Sleep(min(time.Since(began), maxLoadRest))
		}
		loading.Unlock()
	}
}

// isResident costs a fraction of loading what is there already.
func isResident(region []byte) bool {
	var pages [1024]byte
	absent := func(page byte) bool { return page&1 == 0 }
	for piece := range slices.Chunk(region, len(pages)*os.Getpagesize()) {
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&piece[0])), uintptr(len(piece)), uintptr(unsafe.Pointer(&pages)))
		if errno != 0 || slices.ContainsFunc(pages[:(len(piece)-1)/os.Getpagesize()+1], absent) {
			return false
		}
	}
	return true
}
