package peers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/agent"
	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

const (
	diskChunk = 1 << 20 // is written between syncs
	maxSpread = 16      // files for one copy
)

// A disk is the yardstick for synced writes: it appends the load's bytes once
// for each replica, all at once, with no network, no broker and no page cache.
type disk struct {
	dir    string
	direct bool // the file system takes direct writes
}

func startDisk(_ context.Context, cfg Config) (agent.Agent, error) {
	probe, err := os.CreateTemp(cfg.Dir, "probe")
	if err != nil {
		return nil, err
	}
	d := disk{dir: cfg.Dir, direct: local.BypassCache(probe) == nil}
	if !d.direct {
		_, _ = fmt.Fprintf(cfg.Log, "%s takes no direct writes, so the disk's figure includes the page cache.\n", cfg.Dir)
	}
	return d, errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func (d disk) Info() agent.Info {
	how := "direct appends"
	if !d.direct {
		how = "appends through the page cache"
	}
	return agent.Info{Version: how + ", the faster of one file a copy and one a partition", Sync: "after each MiB"}
}

func (disk) Close() error { return nil }

func (d disk) Run(ctx context.Context, spec load.Spec, _ func(float64)) (*load.Outcome, error) {
	if spec.Pattern != load.Produce || spec.Rate > 0 {
		return nil, errors.New("the disk agent runs only the produce pattern, at full speed")
	}
	spec.Replicas = cmp.Or(spec.Replicas, local.Nodes)
	// Some disks are fastest with few files, and some with many syncs at once.
	var best load.Flow
	for _, spread := range []int{1, min(spec.Partitions, maxSpread)} {
		flow, err := d.measure(ctx, spec, spread)
		if err != nil {
			return nil, err
		}
		if float64(flow.Records)*best.Seconds >= float64(best.Records)*flow.Seconds {
			best = flow
		}
	}
	return &load.Outcome{Spec: spec, Sent: best.Records, Send: best}, nil
}

// measure takes half of the spec's time, with each copy spread over some files.
func (d disk) measure(ctx context.Context, spec load.Spec, spread int) (load.Flow, error) {
	defer local.Flush(d.dir)
	files, turns := make([]*diskFile, spec.Replicas*spread), make([]sync.Mutex, spec.Replicas)
	for i := range files {
		f, err := os.Create(filepath.Join(d.dir, fmt.Sprint(i)))
		if err != nil {
			return load.Flow{}, err
		}
		defer os.Remove(f.Name())
		defer f.Close()
		if d.direct {
			if err := local.BypassCache(f); err != nil {
				return load.Flow{}, err
			}
		}
		files[i] = &diskFile{f, spec.SyncCost, &turns[i/spread]}
	}
	// A mapping is aligned to a page, as direct writes require.
	chunk, err := mmap.MapRegion(nil, diskChunk, mmap.RDWR, mmap.ANON, 0)
	if err != nil {
		return load.Flow{}, err
	}
	defer func() { _ = chunk.Unmap() }()
	copy(chunk, load.Noise(diskChunk, spec.Payload))
	ways := int64(spread)
	if _, err := appendSynced(ctx, files, chunk, spec.Warmup/2, (spec.MaxBytes+ways-1)/ways); err != nil {
		return load.Flow{}, err
	}
	began := time.Now()
	written, err := appendSynced(ctx, files, chunk, spec.Duration/2, (spec.Most()*int64(spec.Size)+ways-1)/ways)
	return load.Flow{Records: written * ways / int64(spec.Size), Seconds: time.Since(began).Seconds()}, err
}

// A diskFile is a part of a copy. It pays the sync cost itself, since a throttle slows only other processes.
type diskFile struct {
	*os.File
	syncCost time.Duration
	turn     *sync.Mutex // of the copy
}

func (f *diskFile) syncData() error {
	if f.syncCost > 0 {
		f.turn.Lock()
		time.Sleep(f.syncCost)
		f.turn.Unlock()
	}
	return local.SyncData(f.File)
}

// appendSynced writes for length, or up to most bytes if that is not 0. It returns the mean written to a file.
func appendSynced(ctx context.Context, files []*diskFile, chunk []byte, length time.Duration, most int64) (mean int64, err error) {
	end, written := time.Now().Add(length), make([]int64, len(files))
	group, ctx := errgroup.WithContext(ctx)
	for i, f := range files {
		group.Go(func() (err error) {
			for err == nil && written[i] < cmp.Or(most, math.MaxInt64) && time.Now().Before(end) {
				_, err = f.Write(chunk)
				err = cmp.Or(err, f.syncData(), ctx.Err())
				written[i] += int64(len(chunk))
			}
			return err
		})
	}
	err = group.Wait()
	for _, n := range written {
		mean += n
	}
	return mean / int64(len(files)), err
}
