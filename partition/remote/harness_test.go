package remote

import (
	"bytes"
	"errors"
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// history is a partition whose batches all went to the store. Each has one record.
type history struct {
	t       testing.TB
	log     *Log
	catalog Catalog
	start   int64
	batches []Batch // by offset
	objects []Item
}

func newHistory(t testing.TB, cfg Config) *history {
	tier := New(cfg)
	t.Cleanup(tier.Close)
	return &history{t: t, log: tier.Log(Prefix("cluster", [16]byte{1}, 2), nil)}
}

func (h *history) end() int64 { return int64(len(h.batches)) }

// add uploads an object with a batch of each size. A batch's timestamp is its offset, which is also
// the time from which its retention counts. Every third batch is aborted, and an epoch has five.
func (h *history) add(sizes ...int) {
	h.t.Helper()
	u, err := h.log.Begin(h.t.Context(), Name{First: h.end(), Serial: h.catalog.Serial, Term: 3, Owner: 4}, 100)
	must(h.t, err)
	for _, size := range sizes {
		offset := h.end()
		b, err := batch.Build(batch.None, batch.Producer{ID: 9}, batch.Record{Time: offset, Value: bytes.Repeat([]byte{byte(offset)}, size)})
		must(h.t, err)
		b.Stamp(offset, int32(offset/5))
		stored := Batch{b, -1}
		if offset%3 == 0 {
			stored.AbortedFrom = offset / 2
		}
		must(h.t, u.Add(log.Entry{Term: uint64(offset / 5), Offset: offset, Count: 1, Time: offset, Sum: log.Checksum(b), Data: b}, stored.AbortedFrom, offset))
		h.batches = append(h.batches, stored)
	}
	it, err := u.Put(h.t.Context(), h.end())
	must(h.t, err)
	h.objects = append(h.objects, it)
	for h.catalog.Record(it, h.start, h.end()); h.log.NeedsPage(h.catalog); h.catalog.Record(it, h.start, h.end()) {
		it, err = h.log.PutPage(h.t.Context(), h.catalog, 3, 4)
		must(h.t, err)
	}
}

// await repeats a read until it has no more to load.
func await[T any](read func() (T, error)) (T, error) {
	for {
		value, err := read()
		loading, ok := errors.AsType[Loading](err)
		if !ok {
			return value, err
		}
		<-loading
	}
}

func (h *history) read(from int64) (Block, error) {
	return await(func() (Block, error) { return h.log.Read(h.catalog, from, false) })
}

// replay reads all from an offset on, and reports any difference from what was added.
func (h *history) replay(from int64) {
	for from < h.end() {
		block, err := h.read(from)
		if err != nil || len(block.Batches) == 0 {
			h.t.Errorf("nothing at offset %d: %v", from, err)
			return
		}
		for _, b := range block.Batches {
			if want := h.batches[from]; !bytes.Equal(b.Batch, want.Batch) || b.AbortedFrom != want.AbortedFrom {
				h.t.Errorf("the batch at offset %d differs", from)
			}
			from++
		}
		block.Release()
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
