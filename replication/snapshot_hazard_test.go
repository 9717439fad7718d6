package replication_test

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// With host 2 down, nothing could repair host 3.
func TestErrorInTheSwapOfASnapshotKeepsTheVoter(t *testing.T) {
	t.Parallel()
	c, d := startOnFaultyDisks(t, 3, 1)
	c.padding = 8 << 10
	c.write(5)
	c.fallBehindTheHead()
	c.Stop(2)
	var failed atomic.Bool
	d[3].Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Rename && op.Path == c.dir(3) && failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	c.restart(3)
	wait.For(t, "the error", failed.Load)
	c.converge(1, 3)
}

// Many copies that share the rate each wait as long as this one does.
func TestSnapshotThatWaitsLongForTheRateEnds(t *testing.T) {
	t.Parallel()
	m := startMover(t, 2, replication.RecordLog, on(1), func(cfg *replication.Config) {
		cfg.CopyRate = 512 << 10
		replication.SetSnapshotIdleTimeout(cfg, time.Second)
	})
	m.padding = 1 << 20
	m.write(2)
	m.place(on(1, 2))
	m.awaitCompletion()
	m.converge()
}

// Retention has decided what to drop before the copy begins, and does it in mid-copy.
func TestHeadDroppedDuringASnapshotLeavesNoHole(t *testing.T) {
	t.Parallel()
	m := startMover(t, 2, replication.RecordLog, on(1))
	m.padding = 40 << 10
	for range 12 { // each in a segment of its own, so that the copy goes in small parts
		m.write(1)
	}
	saving, save := hangOnce(t, m.disks[1], func(op faultfs.Op) bool { return strings.Contains(op.Path, "checkpoint") })
	dropped := make(chan error, 1)
	go func() { dropped <- m.groups[1].DropHead(12) }()
	wait.For(t, "the checkpoint", saving)
	copying, goOn := hangOnce(t, m.disks[2], func(faultfs.Op) bool {
		segments, _ := filepath.Glob(m.dir(2) + ".copy/log/*.seg")
		return len(segments) > 1
	})
	m.place(on(1, 2))
	wait.For(t, "a part of the copy", copying)
	save()
	if err := <-dropped; err != nil {
		t.Fatal(err)
	}
	goOn()
	m.awaitCompletion()
	if got := slices.Sorted(maps.Keys(m.stored(2))); len(got) == 0 || len(got) != 12-int(got[0]) {
		t.Errorf("the copy holds offsets %v", got)
	}
}

// hangOnce holds up the first operation that pick chooses.
func hangOnce(t *testing.T, disk *faultfs.FS, pick func(faultfs.Op) bool) (reached func() bool, release func()) {
	var hit atomic.Bool
	ctx, release := context.WithCancel(t.Context())
	disk.Inject(func(op faultfs.Op) error {
		if pick(op) && hit.CompareAndSwap(false, true) {
			<-ctx.Done()
		}
		return nil
	})
	return hit.Load, release
}
