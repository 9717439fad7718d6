package remote

import (
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/test/rig/objectstest"
)

// BenchmarkReplay reads a history through a cache that holds a part of it, and reports the speed as
// a ratio to that of downloading the same objects into one buffer.
func BenchmarkReplay(b *testing.B) {
	store := objectstest.New(b)
	h := newHistory(b, Config{Store: store.Inner, CacheBytes: 48 << 20})
	for range 8 {
		h.add(slices.Repeat([]int{250 << 10}, 64)...)
	}
	bytes, _ := h.catalog.Size(0)
	b.SetBytes(bytes)
	for b.Loop() {
		for from := int64(0); from < h.end(); {
			block, err := h.read(from)
			must(b, err)
			from += int64(len(block.Batches))
			block.Release()
		}
	}
	buffer, began := make([]byte, defaultObjectBytes), time.Now()
	for range b.N {
		for _, it := range h.objects {
			must(b, store.Inner.ReadAt(b.Context(), h.log.prefix+it.String(), buffer[:it.size], 0))
		}
	}
	b.ReportMetric(float64(time.Since(began))/float64(b.Elapsed()), "of-download")
}
