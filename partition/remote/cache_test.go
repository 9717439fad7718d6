package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

const testBlockBytes = 4096

// onBlocks runs a test on virtual time, with a history of objects that have four blocks each.
func onBlocks(t *testing.T, count int, cacheBytes int64, test func(*testing.T, *history, *objectstest.Store)) {
	synctest.Test(t, func(t *testing.T) {
		store := objectstest.New(t)
		h := newHistory(t, Config{Store: store, ObjectBytes: 4 * testBlockBytes, CacheBytes: cacheBytes})
		for range count {
			h.add(slices.Repeat([]int{testBlockBytes - 100}, 4)...)
		}
		test(t, h, store)
	})
}

func TestReadersShareLoadsAndReadAhead(t *testing.T) {
	onBlocks(t, 16, 1<<20, func(t *testing.T, h *history, store *objectstest.Store) {
		store.Inject(objectstest.Rule{Fault: objectstest.Slow, Delay: time.Second})
		began := time.Now()
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() { h.replay(0) })
		}
		readers.Wait()
		equal(t, "reads, of 16 indexes and 64 blocks", h.log.tier.Stats().Reads, 80)
		if took := time.Since(began); took > 20*time.Second {
			t.Errorf("80 reads of a second each took %v", took)
		}
	})
}

func TestOneFetchReadsLittle(t *testing.T) {
	onBlocks(t, 4, 1<<20, func(t *testing.T, h *history, _ *objectstest.Store) {
		block, err := h.read(5)
		must(t, err)
		block.Release()
		synctest.Wait()
		equal(t, "reads, of an index, a block and the next", h.log.tier.Stats().Reads, 3)
	})
}

func TestMoreReadersThanTheCacheHolds(t *testing.T) {
	onBlocks(t, 8, 5*testBlockBytes, func(t *testing.T, h *history, store *objectstest.Store) {
		store.Inject(objectstest.Rule{Fault: objectstest.Slow, Delay: 10 * time.Millisecond})
		var readers sync.WaitGroup
		for from := range h.end() {
			readers.Go(func() { h.replay(from) })
		}
		blocks := h.log.tier.blocks
		for range 100 {
			if time.Sleep(3 * time.Millisecond); blocks.bytes() > blocks.budget {
				t.Errorf("the cache holds %d bytes, over its budget of %d", blocks.bytes(), blocks.budget)
			}
		}
		readers.Wait()
	})
}

func TestAPinnedBlockIsNotReused(t *testing.T) {
	onBlocks(t, 1, 1, func(t *testing.T, h *history, _ *objectstest.Store) {
		held, err := h.read(0) // which is larger than the whole budget
		must(t, err)
		if _, err := h.read(1); !errors.Is(err, errNoRoom) {
			t.Fatalf("got %v", err)
		}
		equal(t, "the held batch is intact", slices.Equal(held.Batches[0].Batch, h.batches[0].Batch), true)
		held.Release()
		time.Sleep(2 * failureTime)
		h.replay(0)
	})
}

func TestAnotherObjectsBytesAreNotServed(t *testing.T) {
	onBlocks(t, 2, 1<<20, func(t *testing.T, h *history, store *objectstest.Store) {
		keys := store.Keys(t, "")
		other, err := store.Get(t.Context(), keys[1])
		must(t, errors.Join(err, store.Put(t.Context(), keys[0], other), store.Delete(t.Context(), keys[1])))
		for offset, want := range map[int64]error{0: errDamaged, 4: objects.ErrNotFound} {
			if _, err := h.read(offset); !errors.Is(err, want) {
				t.Errorf("offset %d gave %v", offset, err)
			}
		}
	})
}

func TestCallsThatIgnoreTheirDeadlineAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tier, release := New(Config{}), make(chan struct{})
		defer tier.Close()
		hang := func(context.Context) error { <-release; return nil }
		for range maxStuckCalls {
			if err := tier.call(t.Context(), 0, hang); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got %v", err)
			}
		}
		equal(t, "one more call", tier.call(t.Context(), 0, hang), errStuck)
		close(release)
		synctest.Wait()
		must(t, tier.call(t.Context(), 0, hang))
	})
}

func TestUploadsShareABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newHistory(t, Config{}).log
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var begun []*Upload
		for u, err := l.Begin(ctx, Name{}, 1); err == nil; u, err = l.Begin(ctx, Name{}, 1) {
			begun = append(begun, u)
		}
		equal(t, "uploads at once", len(begun), maxUploads)
		begun[0].Abandon()
		_, err := l.Begin(t.Context(), Name{}, 1)
		must(t, err)
	})
}
