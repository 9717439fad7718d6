package journal

import (
	"bytes"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// writeBehindASync has each record, on a stream of its own from 1 up, arrive during a sync
// that ends with outcome. It counts those that were taken.
func (f *fixture) writeBehindASync(outcome error, records ...string) int {
	var syncs, taken atomic.Int32
	resume := make(chan struct{})
	f.disk.Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && syncs.Add(1) == 1 {
			<-resume
			return outcome
		}
		return nil
	})
	var writers sync.WaitGroup
	writers.Go(func() { f.write(0, "ahead") })
	wait.For(f.t, "the first sync", func() bool { return syncs.Load() == 1 })
	for n, record := range records {
		writers.Go(func() {
			if f.write(uint64(n+1), record) {
				taken.Add(1)
			}
		})
		wait.For(f.t, "the record to be queued", func() bool { return len(f.Streams()) == n+2 })
	}
	close(resume)
	writers.Wait()
	return int(taken.Load())
}

func TestABatchBehindAFailedSyncIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.begin()
	if f.writeBehindASync(syscall.EIO, "behind") > 0 {
		t.Error("a record was taken behind a gap")
	}
}

func TestAGapInsideTheLastBatchIsATornTail(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.begin()
	f.writeBehindASync(nil, "torn", "whole")
	f.powerCut()
	f.edit(func(data []byte) []byte { data[bytes.Index(data, []byte("torn"))] = 0; return data })
	f.powerCut()
	must(t, f.Damage())
	f.expect(1)
	f.expect(2, "whole")
}

func TestTheHeadIsDurableBeforeItsRoomIsUsed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, blockBytes, 1)
	f.disk.LoseAllUnsynced()
	f.begin()
	f.write(1, "released")
	f.Stream(1).Release()
	f.advanceHead()
	f.powerCut()
	f.expect(1)
}

func TestTheHeaderCountsNoQueuedRecordAsSynced(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*Journal){
		"noteSynced": (*Journal).noteSynced, "advanceHead": func(j *Journal) { j.advanceHead() },
	} {
		f := newFixture(t, 0, 1)
		f.begin()
		f.write(1, "released")
		f.Stream(1).Release()
		f.tail += storedBytes(0) // a Write has yet to get its turn
		store(f.Journal)
		must(t, f.file.Sync())
		if f.powerCut(); f.Damage() != nil {
			t.Errorf("after %s: %v", name, f.Damage())
		}
	}
}

func TestTheNewerHeaderCounts(t *testing.T) {
	t.Parallel()
	for _, stale := range []int{0, blockBytes} {
		f := newFixture(t, 0, 1)
		f.begin()
		older := f.header.encode()[:blockBytes]
		f.begin()
		f.write(1, "record")
		f.powerCut()
		f.edit(func(data []byte) []byte { copy(data[stale:], older); return data })
		f.powerCut()
		f.expect(1, "record")
	}
}
