package partition

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/cputime"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

// scratchDisk spoils scratch files, which it knows by the size of their blocks.
type scratchDisk struct {
	vfs.FS
	fault         string
	writes, reads atomic.Int32
}

type scratchFile struct {
	vfs.File
	disk *scratchDisk
}

func (d *scratchDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return scratchFile{f, d}, nil
}

func (d *scratchDisk) Free(dir string) (int64, error) {
	if d.fault == "little room" {
		return 40 << 20, nil
	}
	return d.FS.Free(dir)
}

func (f scratchFile) WriteAt(data []byte, pos int64) (int, error) {
	if len(data) == spillBlockBytes {
		if f.disk.writes.Add(1); f.disk.fault == "failed write" {
			return 0, errors.New("asked for")
		}
	}
	return f.File.WriteAt(data, pos)
}

func (f scratchFile) ReadAt(data []byte, pos int64) (int, error) {
	n, err := f.File.ReadAt(data, pos)
	if len(data) == spillBlockBytes {
		// The last block to be read is one of superseded offsets, during the rewrite.
		if last := f.disk.reads.Add(1) == f.disk.writes.Load(); last && f.disk.fault == "wrong byte" {
			data[0] ^= 1
		}
	}
	return n, err
}

func TestSpilledCompaction(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"none", "little room", "failed write", "wrong byte"} {
		t.Run(fault, func(t *testing.T) {
			disk := &scratchDisk{fault: fault}
			hosts := hosttest.Start(t, 1, func(cfg *replication.Config) { disk.FS, cfg.FS = vfs.OS, disk })
			settings := eager()
			settings.SegmentBytes, settings.DeleteRetention = 200<<10, 0
			s := openOn(t, hosts, 1, settings)
			s.leader().cleaner.maxKeys = 600

			// A hot key fills blocks. The first round spans windows, and leaves keys for the second.
			random := rand.New(rand.NewPCG(1, 2))
			var m model
			for _, batches := range []int{spillWindow/1000 + 5, 3} {
				for range batches {
					texts := make([]string, 1000)
					for i := range texts {
						texts[i] = []string{"hot=v", fmt.Sprint(random.IntN(1500), "=v"), fmt.Sprint(random.IntN(1500))}[random.IntN(3)]
					}
					s.produce(plain(texts...))
					m.add(texts)
				}
				s.clean()
				m.records = compactModel(m.records, true)
				if got := compactModel(strings.Fields(consume(t, s.leader())), true); !slices.Equal(got, m.records) {
					t.Fatalf("a consumer ends with %d records, want %d", len(got), len(m.records))
				}
				s.converge(strings.Join(m.records, " "))
			}
			if writes := disk.writes.Load(); (writes == 0) != (fault == "little room") {
				t.Fatalf("%d blocks were spilled", writes)
			}
		})
	}
}

var fewKeys = flag.Int("few-keys", 500_000, "keys in the first half of BenchmarkCompactKeys")

// BenchmarkCompactKeys measures the CPU time to compact a log that has each key twice,
// for few keys and for ten times as many. Goal: many/few at most 13.
func BenchmarkCompactKeys(b *testing.B) {
	const perBatch = 1000
	hosts := hosttest.Start(b, 1)
	settings := eager()
	settings.SegmentBytes, settings.WriteCaching = 256<<20, true
	value := strings.Repeat("v", 32)
	cost := func(group replication.GroupID, keys int) time.Duration {
		s := openOn(b, hosts, group, settings)
		p := s.leader()
		defer func() { must(b, p.Delete()) }()
		for range 2 {
			for chunk := range slices.Chunk(rand.Perm(keys), perBatch) {
				texts := make([]string, len(chunk))
				for i, key := range chunk {
					texts[i] = fmt.Sprintf("key-%09d=%s", key, value)
				}
				s.produce(plain(texts...))
			}
		}
		before := p.group.Log().Bounds().Bytes
		runtime.GC()
		began := cputime.Used()
		must(b, p.Compact(b.Context()))
		used := cputime.Used() - began
		if after := p.group.Log().Bounds().Bytes; after > before/100*51 {
			b.Fatalf("%d of %d bytes remain", after, before)
		}
		return used
	}
	few, many := cost(1, *fewKeys), cost(2, 10**fewKeys)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(few.Seconds(), "few-cpu-s")
	b.ReportMetric(many.Seconds(), "many-cpu-s")
	b.ReportMetric(many.Seconds()/few.Seconds(), "many/few")
}
