package log

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// appender appends batches of equal entries to a log on the real disk.
type appender struct {
	*Log
	batch []Entry
	next  uint64
}

func newAppender(b *testing.B, count, size int) *appender {
	l, err := Create(Config{Dir: b.TempDir()}, 1, 0)
	must(b, err)
	b.Cleanup(func() { must(b, l.Close()) })
	a := &appender{Log: l, batch: make([]Entry, count), next: 1}
	for i := range a.batch {
		a.batch[i] = testEntry(1, size)
	}
	b.SetBytes(int64(count * size))
	b.ReportAllocs()
	return a
}

func (a *appender) add(b *testing.B) {
	for i := range a.batch {
		a.batch[i].Index, a.batch[i].Offset = a.next, 2*int64(a.next-1)
		a.next++
	}
	if err := a.Append(a.batch); err != nil {
		b.Fatal(err)
	}
}

func eachBatchShape(b *testing.B, run func(*testing.B, *appender)) {
	for _, shape := range [][2]int{{1, 100}, {64, 100}, {16, 16 << 10}, {4, 256 << 10}} {
		b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) { run(b, newAppender(b, shape[0], shape[1])) })
	}
}

func BenchmarkAppend(b *testing.B) {
	eachBatchShape(b, func(b *testing.B, a *appender) {
		for b.Loop() {
			a.add(b)
		}
	})
}

func BenchmarkAppendSync(b *testing.B) {
	eachBatchShape(b, func(b *testing.B, a *appender) {
		for b.Loop() {
			a.add(b)
			must(b, a.Sync(all))
		}
	})
}

// benchmarkRead reads a batch at a time from a log of 32 MiB that is in memory.
func benchmarkRead(b *testing.B, pick func(last uint64) uint64) {
	eachBatchShape(b, func(b *testing.B, a *appender) {
		for a.Bounds().Bytes < 32<<20 {
			a.add(b)
		}
		must(b, a.Sync(all))
		count := uint64(len(a.batch))
		var v View
		defer v.Release()
		for b.Loop() {
			from := pick(a.next - count)
			if err := a.ReadIndex(&v, from, from+count, 1<<20); err != nil || len(v.Entries) != len(a.batch) {
				b.Fatalf("read %d entries, %v", len(v.Entries), err)
			}
		}
	})
}

func BenchmarkReadTail(b *testing.B) { benchmarkRead(b, func(last uint64) uint64 { return last }) }

func BenchmarkReadAnywhere(b *testing.B) {
	benchmarkRead(b, func(last uint64) uint64 { return 1 + rand.Uint64N(last) })
}

// BenchmarkIdleLog reports the heap that a log keeps after a burst of writes.
func BenchmarkIdleLog(b *testing.B) {
	heap := func() float64 {
		runtime.GC()
		runtime.GC() // empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	dir, disk, cache := b.TempDir(), faultfs.New(b.TempDir(), 1), newFileCache(0)
	var logs []*fixture
	before := heap()
	for b.Loop() {
		l, err := Create(Config{FS: disk, Dir: dir + "/" + strconv.Itoa(len(logs)), cache: cache}, 1, 0)
		must(b, err)
		f := &fixture{Log: l, t: b}
		f.add(100*pointGapEntries, 1)
		must(b, f.Sync(all))
		logs = append(logs, f)
	}
	must(b, disk.Reboot()) // so that it keeps no copy of unsynced indexes
	b.ReportMetric((heap()-before)/float64(len(logs)), "heap-B/log")
	for _, f := range logs {
		_ = f.Close() // its files died in the reboot
	}
}
